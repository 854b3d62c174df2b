rule_files:
  - ../../user/fleet/deploy/alerts.yml
evaluation_interval: 1m

tests:
  - name: a leak, beside a steady server, a warm-up, a swing and a leaker that has exited
    interval: 1m
    input_series:
      - series: memscope_live_bytes{instance="leak", pid="7", device="0", type="HAL"}
        values: 0+10000000x120
      - series: memscope_live_bytes{instance="steady", pid="7", device="0", type="HAL"}
        values: 60000000000+0x120
      - series: memscope_live_bytes{instance="warm-up", pid="7", device="0", type="HAL"}
        values: 0+5000000000x10 50000000000+0x110
      - series: memscope_live_bytes{instance="swing", pid="7", device="0", type="HAL"}
        values: 0+100000000x29 0+100000000x29 0+100000000x29 0+100000000x29
      - series: memscope_live_bytes{instance="exited", pid="7", device="0", type="HAL"}
        values: 0+10000000x95 stale
    alert_rule_test:
      - {eval_time: 45m, alertname: MemscopeSustainedGrowth}
      - {eval_time: 46m, alertname: MemscopeOOMPredicted}
      - {eval_time: 100m, alertname: MemscopeOOMPredicted}
      - eval_time: 100m
        alertname: MemscopeSustainedGrowth
        exp_alerts:
          - exp_labels: {severity: warning, instance: leak, pid: 7, device: 0, type: HAL}
            exp_annotations: {summary: HAL memory of pid 7 on leak keeps growing}

  - name: the driver's total and the device's size come before the traced bytes and the default
    interval: 1m
    input_series:
      - series: memscope_live_bytes{instance="small", pid="7", device="1", type="HAL"}
        values: 0+50000000x60
      - series: memscope_driver_bytes{instance="small", pid="7", device="1"}
        values: 25000000000+50000000x60
      - series: memscope_device_capacity_bytes{instance="small", pid="7", device="1"}
        values: 32000000000+0x60
      - series: memscope_driver_bytes{instance="large", pid="7", device="1"}
        values: 25000000000+50000000x60
      - series: memscope_live_bytes{instance="cuda", pid="8", device="0", type="CUDA"}
        values: 0+500000000x60
      - series: memscope_live_bytes{instance="cuda", pid="9", device="unknown", type="CUDA"}
        values: 0+100000000x60
      - series: memscope_device_capacity_bytes{instance="cuda", pid="9", device="unknown"}
        values: 8000000000+0x60
      - series: memscope_live_bytes{instance="cuda", pid="10", device="host", type="HOST_PINNED"}
        values: 0+500000000x60
    alert_rule_test:
      - eval_time: 55m
        alertname: MemscopeOOMPredicted
        exp_alerts:
          - exp_labels: {severity: critical, instance: small, pid: 7, device: 1}
            exp_annotations: {summary: pid 7 on small will fill device 1 within 2 hours}
          - exp_labels: {severity: critical, instance: cuda, pid: 8, device: 0}
            exp_annotations: {summary: pid 8 on cuda will fill device 0 within 2 hours}
          - exp_labels: {severity: critical, instance: cuda, pid: 9, device: unknown}
            exp_annotations: {summary: pid 9 on cuda will fill its GPU within 2 hours}

  - name: the agent's own troubles
    interval: 1m
    input_series:
      - series: memscope_agent_lost_total{instance="a", cause="ring_full"}
        values: 0+5x30
      - series: memscope_agent_lost_total{instance="a", cause="overhead_budget"}
        values: 0+5x30
      - series: memscope_agent_lost_total{instance="once", cause="ring_full"}
        values: 0+0x15 900+0x15
      - series: memscope_node_ooms_total{instance="a"}
        values: 0+0x15 1+0x15
      - series: memscope_agent_shed_total{instance="a", what="process"}
        values: 0+0x15 1+0x15
      - series: memscope_recorder_up{instance="a"}
        values: 1+0x5 0+0x25
    alert_rule_test:
      - eval_time: 20m
        alertname: MemscopeLosingEvents
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cause: ring_full}
            exp_annotations: {summary: The agent on a keeps losing events (ring_full)}
      - eval_time: 20m
        alertname: MemscopeOOM
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: A process on a ran out of memory}
      - eval_time: 20m
        alertname: MemscopeShedding
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, what: process}
            exp_annotations: {summary: The agent on a is over --max-memory}
      - eval_time: 20m
        alertname: MemscopeRecorderDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The agent on a cannot write its recording}
