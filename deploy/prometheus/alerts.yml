# Alerts on the series of `rackqual watch --format prometheus`, at an interval of a minute or so.
# After a change, run: promtool test rules alerts-test.yml
groups:
  - name: rackqual
    rules:
      - alert: RackqualPartFailed
        expr: rackqual_finding{severity="fail"} == 1
        # A port that is down only while its switch restarts wakes nobody.
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.part }} has failed with {{ $labels.code }}"

      - alert: RackqualPartSuspect
        expr: rackqual_finding{severity="warn", code=~"cable-marginal|counter-full|ecc-earlier|nvlink-errors|rows-remapped|xid-warning"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.part }} has the warning {{ $labels.code }}"

      - alert: RackqualNoVerdict
        expr: rackqual_verdict{verdict="inconclusive"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: its health cannot be read"

      # The last reading's file is served for ever, so its age is what tells.
      - alert: RackqualWatchStopped
        expr: time() - rackqual_last_run_timestamp_seconds > 15 * 60 and rackqual_readings_total
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: there has been no reading for 15 minutes"

      - alert: RackqualWatchGone
        expr: last_over_time(rackqual_readings_total[1d]) unless rackqual_readings_total
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: its series have gone"

      # rackqual itself sets no limit on these, so the threshold is yours to change.
      - alert: RackqualCorrectedErrorsRising
        expr: increase(rackqual_ecc_corrected_errors_total[1h]) > 1000
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.device }} has corrected over 1,000 memory errors in an hour"
