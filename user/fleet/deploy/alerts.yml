groups:
  - name: memscope
    rules:
      # The driver's own total where it keeps one, since that includes what came before the attach.
      - record: memscope:device_used_bytes
        expr: |
          max without (type) (memscope_driver_bytes)
            or max without (type) (memscope_live_bytes{type="HAL", device!="unknown"})
            or max without (type) (memscope_live_bytes{type="CUDA"})

      # A process reports its device's size only if it asks for it. Set the default to your cards'.
      - record: memscope:device_capacity_bytes
        expr: memscope_device_capacity_bytes or memscope:device_used_bytes * 0 + 64 * 2^30

      # The floor must rise twice in a row, which a warm-up or a swing in load does not do.
      - alert: MemscopeSustainedGrowth
        expr: |
          min_over_time(memscope_live_bytes[20m])
              - min_over_time(memscope_live_bytes[20m] offset 20m) > 64 * 2^20
            and min_over_time(memscope_live_bytes[20m] offset 20m)
              - min_over_time(memscope_live_bytes[20m] offset 40m) > 64 * 2^20
            and memscope_live_bytes
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.type }} memory of pid {{ $labels.pid }} on {{ $labels.instance }} keeps growing

      - alert: MemscopeOOMPredicted
        expr: |
          predict_linear(memscope:device_used_bytes[30m], 2 * 3600) > memscope:device_capacity_bytes
            and memscope:device_used_bytes > memscope:device_used_bytes offset 10m
            and memscope:device_used_bytes offset 30m
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: >-
            pid {{ $labels.pid }} on {{ $labels.instance }} will fill
            {{ if eq $labels.device "unknown" }}its GPU{{ else }}device {{ $labels.device }}{{ end }}
            within 2 hours

      - alert: MemscopeOOM
        expr: increase(memscope_node_ooms_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A process on {{ $labels.instance }} ran out of memory

      # The pauses of the overhead budget are by design, and show as coverage.
      - alert: MemscopeLosingEvents
        expr: increase(memscope_agent_lost_total{cause!~"overhead_budget|left_cgroup"}[10m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.instance }} keeps losing events ({{ $labels.cause }})

      - alert: MemscopeShedding
        expr: increase(memscope_agent_shed_total{what=~"process|everything"}[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.instance }} is over --max-memory

      - alert: MemscopeRecorderDown
        expr: memscope_recorder_up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.instance }} cannot write its recording
