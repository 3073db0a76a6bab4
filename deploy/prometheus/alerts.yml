groups:
  - name: demur
    rules:
      - alert: DemurDisagreementHigh
        expr: |
          sum by (model, version, target) (rate(demur_signal_sum{signal="disagreement"}[15m]))
            / sum by (model, version, target) (rate(demur_signal_count{signal="disagreement"}[15m]))
          > 2 * max by (model, version, target) (demur_calibration_disagreement)
          and on (model, version) sum by (model, version) (increase(demur_decisions_total[15m])) >= 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Members of {{ $labels.model }} disagree over twice as much as at calibration."
          action: "Compare recent inputs with the training rows, and retrain if they have moved."

      - alert: DemurAbstainsMore
        expr: |
          sum by (model, version) (increase(demur_decisions_total{decision="abstain"}[15m]))
            / sum by (model, version) (increase(demur_decisions_total[15m]))
          > 0.02 + 2 * max by (model, version) (demur_calibration_decision_share{decision="abstain"})
          and sum by (model, version) (increase(demur_decisions_total[15m])) >= 100
          unless on (model) max_over_time(demur_silent[20m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} abstains far more often than at calibration."
          action: "Look at the reasons. For novelty, check the feed for changed units or columns."

      # The test is counted in rows, so this needs no rate of traffic.
      - alert: DemurDrift
        expr: |
          max by (model, version) (demur_drift) == 1
        labels: {severity: warning}
        annotations:
          summary: "Live rows of {{ $labels.model }} differ from its calibration rows."
          action: "`demur journal status` names what moved. Mend the feed, or calibrate on recent rows."

      - alert: DemurInvalidOutputs
        expr: |
          sum by (model, version) (increase(demur_reasons_total{reason="invalid-output"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A member of {{ $labels.model }} gave NaN, infinity or a negative variance."
          action: "Those rows abstained. Replay one, and roll back if ordinary rows cause it."

      - alert: DemurGpuModelOnCpu
        expr: |
          max by (model, version) (demur_gpu_passed_over) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} runs on the CPU, because a GPU failed to load it."
          action: "The start-up log says why. Name the provider, so that this stops the start."

      - alert: DemurBreakerTripped
        expr: |
          max by (model, version) (demur_breaker_tripped) == 1
        labels: {severity: critical}
        annotations:
          summary: "Outcomes broke the promise of {{ $labels.model }}, so it, or a subgroup of it, no longer trades."
          action: "Promote retrained members with a promise, or mend the cause and run `demur journal reset`."

      - alert: DemurDrawdownNearLimit
        expr: |
          max by (model, version) (demur_drawdown) >= 0.8 * max by (model, version) (demur_drawdown_limit)
          unless max by (model, version) (demur_stopped_by_limit) == 1
        labels: {severity: warning}
        annotations:
          summary: "The drawdown of {{ $labels.model }} has used four fifths of its limit."
          action: "`demur journal status` shows which subgroups lose. Narrow the limit on positions, or halt them."

      - alert: DemurStoppedByLimit
        expr: |
          max by (model, version, reason) (demur_stopped_by_limit) == 1
        labels: {severity: critical}
        annotations:
          summary: "Every row of {{ $labels.model }} abstains, with the reason {{ $labels.reason }}."
          action: "For drawdown, find the cause and run `demur journal reset`. For needs-edge, promote a version with an edge."

      - alert: DemurHalted
        expr: |
          max by (model, version) (demur_halts) > 0
        labels: {severity: warning}
        annotations:
          summary: "A person has halted {{ $labels.model }}, or some of its rows."
          action: "`demur journal status` says who and why. `demur resume` ends the halt."

      - alert: DemurErrorAbovePromise
        expr: |
          max by (model, version) (demur_live_error) > 1.2 * max by (model, version) (demur_promised_error)
          and max by (model, version) (demur_journal_trades_judged) >= 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Trades of {{ $labels.model }} are wrong more often than promised."
          action: "Export the labelled rows and run `demur evaluate`, before the breaker trips."

      - alert: DemurCoverageLow
        expr: |
          max by (model, version) (demur_live_coverage) < max by (model, version) (demur_claimed_coverage) - 0.04
          and max by (model, version) (demur_journal_outcomes) >= 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Intervals or label sets of {{ $labels.model }} cover less than they claim."
          action: "Recalibrate on recent labelled rows, or serve with --adaptive."

      # A range of a day also matches a younger series, so the model must have traded before that.
      # All its versions count, so that a promotion neither starts nor hides a silence.
      - alert: DemurOutcomesMissing
        expr: |
          max by (model, version) ({__name__=~"demur_promised_.*|demur_drawdown_limit"})
          and on (model) max by (model) (increase(demur_journal_outcomes[1d])) == 0
          and on (model) max by (model) (increase(demur_journal_trades[1d])) > 100
          and on (model) max by (model) (increase(demur_journal_trades[1d] offset 1d)) > 0
          unless max by (model, version) (demur_breaker_tripped) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} trades, and no outcome has come for a day."
          action: "The breaker and any limit on the drawdown are blind without outcomes. Check the job that sends them."

      - alert: DemurJournalDown
        expr: |
          min by (model, version) (demur_journal_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The journal is unavailable, so {{ $labels.model }} answers 503."
          action: "Check the database and its disk. The server recovers by itself."

      - alert: DemurPromotionFailed
        expr: |
          max by (model, version) (demur_promotion_failed) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A promotion of {{ $labels.model }} failed, and the old version still serves."
          action: "Read promotion_error in GET /v1/models/NAME, and promote a sound version."

      # Of requests that reach no model only failures are counted, so they are a share of all.
      - alert: DemurRequestsFail
        expr: |
          sum by (model, version) (rate(demur_requests_total{model!="",status=~"5.."}[5m]))
            / sum by (model, version) (rate(demur_requests_total[5m])) > 0.01
          or sum(rate(demur_requests_total{model="",status=~"5.."}[5m]))
            / sum(rate(demur_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'Over 1% of requests to {{ or $labels.model "Demur" }} get a 5xx status.'
          action: "The log has each error's code. For busy or deadline, add replicas."

      - alert: DemurDown
        expr: |
          up{job="demur"} == 0 or absent(up{job="demur"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus can't reach Demur{{ with $labels.instance }} at {{ . }}{{ end }}."
          action: "Callers who can't either should abstain. Check the container and its log."
