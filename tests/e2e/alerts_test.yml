rule_files:
  - ../../user/packaging/deploy/alerts.yml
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

  - name: a device fills by its own size and its own bytes
    interval: 1m
    input_series:
      - series: memscope_live_bytes{instance="small", pid="7", device="1", type="HAL"}
        values: 0+50000000x60
      - series: memscope_driver_bytes{instance="small", pid="7", device="1"}
        values: 25000000000+50000000x60
      - series: memscope_device_capacity_bytes{instance="small", pid="7", device="1"}
        values: 32000000000+0x60
      - series: memscope_driver_bytes{instance="above the default", pid="7", device="1"}
        values: 70000000000+50000000x60
      - series: memscope_driver_bytes{instance="default", pid="7", device="1"}
        values: 62000000000+50000000x60
      - series: memscope_live_bytes{instance="shared", pid="8", device="0", type="CUDA"}
        values: 0+100000000x60
      - series: memscope_device_used_bytes{instance="shared", pid="8", device="0"}
        values: 70000000000+0x60
      - series: memscope_device_capacity_bytes{instance="shared", pid="8", device="0"}
        values: 80000000000+0x60
      - series: memscope_live_bytes{instance="four cards", pid="9", device="unknown", type="CUDA"}
        values: 100000000000+1000000x60
      - series: memscope_device_capacity_bytes{instance="four cards", pid="9", device="unknown"}
        values: 80000000000+0x60
      - series: memscope_device_used_bytes{instance="one card", pid="9", device="unknown"}
        values: 0+100000000x60
      - series: memscope_device_capacity_bytes{instance="one card", pid="9", device="unknown"}
        values: 8000000000+0x60
      - series: memscope_driver_bytes{instance="loaded", pid="7", device="0"}
        values: 0+0x25 0+10000000000x6 60000000000+0x30
      - series: memscope_device_capacity_bytes{instance="loaded", pid="7", device="0"}
        values: 64000000000+0x60
    alert_rule_test:
      - eval_time: 48m
        alertname: MemscopeOOMPredicted
        exp_alerts: &filling
          - exp_labels: {severity: critical, instance: default, pid: 7, device: 1}
            exp_annotations: {summary: pid 7 on default will fill device 1 within 2 hours}
          - exp_labels: {severity: critical, instance: small, pid: 7, device: 1}
            exp_annotations: {summary: pid 7 on small will fill device 1 within 2 hours}
          - exp_labels: {severity: critical, instance: shared, pid: 8, device: 0}
            exp_annotations: {summary: pid 8 on shared will fill device 0 within 2 hours}
          - exp_labels: {severity: critical, instance: one card, pid: 9, device: unknown}
            exp_annotations: {summary: pid 9 on one card will fill its GPU within 2 hours}
      - {eval_time: 56m, alertname: MemscopeOOMPredicted, exp_alerts: *filling}
      - {eval_time: 60m, alertname: MemscopeOOMPredicted, exp_alerts: *filling}

  - name: a leak's labels change as more is learnt, beside a verdict that does not last
    interval: 1m
    input_series:
      - series: memscope_leak_bytes_per_second{instance="a", pid="7", device="0", held_by="m.kept"}
        values: 5 5 5 stale
      - series: memscope_leak_bytes_per_second{instance="a", pid="7", device="0", held_by="m.kept", function="f", file="m.py", line="3"}
        values: _ _ _ 5 5 5 5
      - series: memscope_leak_bytes_per_second{instance="a", pid="8", device="host"}
        values: 9 9 9 stale
    alert_rule_test:
      - eval_time: 6m
        alertname: MemscopeLeak
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pid: 7}
            exp_annotations: {summary: "pid 7 on a leaks in f at m.py:3, held by m.kept"}

  - name: the agent's own troubles
    interval: 1m
    input_series:
      - series: memscope_agent_lost_total{instance="a", cause="ring_full"}
        values: 0+5x30
      - series: memscope_agent_lost_total{instance="a", cause="overhead_budget"}
        values: 0+5x30
      - series: memscope_agent_lost_total{instance="a", cause="stack_overflow"}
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
