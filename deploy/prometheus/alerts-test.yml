rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a failure that lasts names its part, and a short one or a blip is no alert
    interval: 1m
    input_series:
      - series: rackqual_finding{node="n1", part="rail2", code="port-flaps", severity="fail"}
        values: 1x60
      - series: rackqual_finding{node="n2", part="rail0", code="port-down", severity="fail"}
        values: 1x2 stale
      - series: rackqual_finding{node="n2", part="rail0", code="port-blip", severity="warn"}
        values: 1x60
      - series: rackqual_finding{node="n3", part="rail5", code="counter-full", severity="warn"}
        values: 1x60
    alert_rule_test:
      - {alertname: RackqualPartFailed, eval_time: 2m, exp_alerts: []}
      - alertname: RackqualPartFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {node: n1, part: rail2, code: port-flaps, severity: critical}
            exp_annotations: {summary: "n1: rail2 has failed with port-flaps"}
      - alertname: RackqualPartSuspect
        eval_time: 40m
        exp_alerts:
          - exp_labels: {node: n3, part: rail5, code: counter-full, severity: warning}
            exp_annotations: {summary: "n3: rail5 has the warning counter-full"}

  - name: a node that cannot be read
    interval: 1m
    input_series:
      - {series: 'rackqual_verdict{node="n1", verdict="inconclusive"}', values: 1x60}
      - {series: 'rackqual_verdict{node="n2", verdict="inconclusive"}', values: 0x60}
      - {series: 'rackqual_verdict{node="n2", verdict="pass"}', values: 1x60}
    alert_rule_test:
      - alertname: RackqualNoVerdict
        eval_time: 40m
        exp_alerts:
          - exp_labels: {node: n1, verdict: inconclusive, severity: warning}
            exp_annotations: {summary: "n1: its health cannot be read"}

  - name: a watch that stops or goes is an alert, and one that runs or a run's old report is none
    interval: 1m
    input_series:
      - {series: 'rackqual_last_run_timestamp_seconds{node="stopped"}', values: 0x60}
      - {series: 'rackqual_readings_total{node="stopped"}', values: 1x60}
      - {series: 'rackqual_last_run_timestamp_seconds{node="running"}', values: 0+60x60}
      - {series: 'rackqual_readings_total{node="running"}', values: 1+1x60}
      - {series: 'rackqual_last_run_timestamp_seconds{node="accepted"}', values: 0x60}
      - {series: 'rackqual_readings_total{node="gone"}', values: 1+1x9 stale}
    alert_rule_test:
      - {alertname: RackqualWatchStopped, eval_time: 10m, exp_alerts: []}
      - alertname: RackqualWatchStopped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {node: stopped, severity: warning}
            exp_annotations: {summary: "stopped: there has been no reading for 15 minutes"}
      - alertname: RackqualWatchGone
        eval_time: 30m
        exp_alerts:
          - exp_labels: {node: gone, severity: warning}
            exp_annotations: {summary: "gone: its series have gone"}

  - name: corrected errors count by their rise, and not by their past
    interval: 1m
    input_series:
      - {series: 'rackqual_ecc_corrected_errors_total{node="n1", device="gpu3"}', values: 0+50x60}
      - {series: 'rackqual_ecc_corrected_errors_total{node="n1", device="gpu4"}', values: 90000+1x60}
    alert_rule_test:
      - alertname: RackqualCorrectedErrorsRising
        eval_time: 60m
        exp_alerts:
          - exp_labels: {node: n1, device: gpu3, severity: warning}
            exp_annotations: {summary: "n1: gpu3 has corrected over 1,000 memory errors in an hour"}
