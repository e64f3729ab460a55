# Alert rules for Prometheus, whose scrape job must be named treadle. See docs/monitoring.md.
groups:
  - name: treadle
    rules:
      - alert: TreadleHasNoLeader
        expr: max(up{job="treadle"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No manager answers. Running tasks go on, and nothing new starts."}
      - alert: TreadleNodesOutOfTouch
        expr: sum(treadle_nodes{state=~"silent|lost"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Nodes out of touch: {{ $value }}. `treadle nodes` names them."}
      - alert: TreadleQueueFileRefused
        expr: treadle_queue_file_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The queue file has a mistake, so the old queues hold. `treadle reload` names it."}
      - alert: TreadleQueueBelowItsShare
        expr: >
          treadle_queue_allocated_vcores{leaf="true"} < 0.5 * treadle_queue_fair_share_vcores
          and treadle_queue_pending_vcores > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.queue }} has waited an hour on under half its share. Ask `treadle why`."}
      - alert: TreadleGpuHeldAndIdle
        expr: treadle_longest_gpu_idle_seconds > 3600
        labels: {severity: warning}
        annotations: {summary: "A job has held an idle GPU for {{ $value | humanizeDuration }}. `treadle nodes` names it."}
