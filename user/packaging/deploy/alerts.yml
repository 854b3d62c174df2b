groups:
  - name: memscope
    rules:
      # One process on one device. The first three include what came before the attach. Bytes on an
      # unknown device may be spread over several, so only a card's own figure will do for those.
      - record: memscope:device_used_bytes
        expr: |
          max without (type) (memscope_device_bytes{device!="unknown"})
            or max without (type) (memscope_driver_bytes{device!="unknown"})
            or max without (type, basis) (memscope_pool_reserved_bytes{device!~"host|unknown"})
            or max without (type) (memscope_live_bytes{type=~"HAL|CUDA", device!~"host|unknown"})
            or max without (type) (memscope_device_used_bytes)

      # Ascend tells a device's size only to a process that asks. Set the default to your cards'.
      # It is not used for a device that already holds more.
      - record: memscope:device_capacity_bytes
        expr: |
          memscope_device_capacity_bytes
            or (memscope_driver_bytes * 0 + 64 * 2^30) > memscope_driver_bytes

      # By process, so that the wait does not start again when the line or the holder is learnt.
      - alert: MemscopeLeak
        expr: |
          sum without (device, type, function, file, line, held_by) (memscope_leak_bytes_per_second)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            pid {{ $labels.pid }} on {{ $labels.instance }} leaks
            {{- range printf "topk(1, memscope_leak_bytes_per_second{instance=%q, pid=%q})"
              $labels.instance $labels.pid | query }}
            {{- with .Labels.function }} in {{ . }}{{ end }}
            {{- if .Labels.line }} at {{ .Labels.file }}:{{ .Labels.line }}{{ end }}
            {{- with .Labels.held_by }}, held by {{ . }}{{ end }}
            {{- end }}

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

      # The level is the whole card's where that is known. The slope is the process's own.
      - alert: MemscopeOOMPredicted
        expr: |
          (memscope_device_used_bytes > memscope:device_used_bytes or memscope:device_used_bytes)
              + deriv(memscope:device_used_bytes[20m]) * 2 * 3600 > memscope:device_capacity_bytes
            and min_over_time(memscope:device_used_bytes[10m])
              > min_over_time(memscope:device_used_bytes[10m] offset 10m)
            and min_over_time(memscope:device_used_bytes[10m] offset 10m)
              > min_over_time(memscope:device_used_bytes[10m] offset 20m)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            pid {{ $labels.pid }} on {{ $labels.instance }} will fill
            {{ if eq $labels.device "unknown" }}its GPU{{ else }}device {{ $labels.device }}{{ end }}
            within 2 hours

      # Workers that grow together fill one cgroup, so the slope is the cgroup's. It names those
      # whose own floor keeps rising.
      - alert: MemscopeHostOOMPredicted
        expr: |
          memscope_cgroup_used_bytes + deriv(memscope_cgroup_used_bytes[20m]) * 2 * 3600
              > memscope_cgroup_limit_bytes
            and min_over_time(memscope_resident_bytes[10m])
              - min_over_time(memscope_resident_bytes[10m] offset 10m) > 4 * 2^20
            and min_over_time(memscope_resident_bytes[10m] offset 10m)
              - min_over_time(memscope_resident_bytes[10m] offset 20m) > 4 * 2^20
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            pid {{ $labels.pid }} on {{ $labels.instance }} will reach its cgroup's memory limit
            within 2 hours

      - alert: MemscopeOOM
        expr: increase(memscope_node_ooms_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A process on {{ $labels.instance }} ran out of memory

      # The pauses of the overhead budget are by design, and a short stack loses no event.
      - alert: MemscopeLosingEvents
        expr: increase(memscope_agent_lost_total{cause!~"overhead_budget|left_cgroup|stack_overflow"}[10m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.instance }} keeps losing events ({{ $labels.cause }})

      - alert: MemscopeShedding
        expr: increase(memscope_agent_shed_total{what=~"inspection|process|everything"}[30m]) > 0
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
