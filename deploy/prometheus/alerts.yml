groups:
  - name: defend-operation
    rules:
      # A server exits by design some time after its last round.
      - alert: DefendServerDown
        expr: up{job="defend"} == 0 unless last_over_time(defend_finished[14d]) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The server does not answer, and its run has not finished.

      - alert: DefendTrainingStalled
        expr: changes(defend_round[2h]) == 0 and defend_round offset 2h and defend_finished == 0
        labels: { severity: warning }
        annotations:
          summary: No round has finished for two hours.

      - alert: DefendPkiAway
        expr: defend_pki_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The server cannot reach the PKI.

      - alert: DefendPkiBehind
        expr: defend_pending_revocations > 0 or defend_pending_heads > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Exclusions or heads of the audit log have not reached the RA.

      - alert: DefendCrlStale
        expr: defend_crl_expiry_timestamp_seconds < time()
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The server has no fresh CRL, and admits no vehicle.

      - alert: DefendCertificateExpiring
        expr: defend_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: The server's certificate has less than 14 days left.

      - alert: DefendRepliesLost
        expr: |
          sum without (status) (increase(defend_verdicts_total{status=~"missing|invalid"}[2h]))
            / sum without (status) (increase(defend_verdicts_total[2h])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Most replies are late or unusable.

      # The server exits some time after its last round, and the model still waits for a person.
      - alert: DefendModelHeld
        expr: last_over_time(defend_model_held[1d]) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: The release gate has held the new model back.

  # Counts of the audit log start at 0 and are replayed when the gateway restarts, which
  # increase() would take for news. These rules compare with the highest earlier value.
  - name: defend-attack
    rules:
      - alert: DefendVehicleExcluded
        expr: |
          defend_exclusions_total > 0
            unless defend_exclusions_total == max_over_time(defend_exclusions_total[1h] offset 1h)
        labels: { severity: info }
        annotations:
          summary: A vehicle was excluded in the last hour.

      - alert: DefendVehicleDropped
        expr: defend_vehicle_dropped_in_a_row >= 5 and ignoring (tag) defend_finished == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: The last {{ $value }} updates of vehicle {{ $labels.tag }} were not used.

      - alert: DefendAttackSucceeding
        expr: defend_validation_asr > 0.5 and defend_round > 10 and defend_finished == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The model takes most images of a suspected source class for its target.

      - alert: DefendRollbacks
        expr: defend_rollbacks_total - max_over_time(defend_rollbacks_total[1h] offset 2h) >= 4
        labels: { severity: warning }
        annotations:
          summary: Validation has refused four models in two hours.

      - alert: DefendHostileCalls
        expr: |
          increase(defend_refusals_total{
            reason=~"bundle|forbidden|forged|node_key|oversized|rate|role|second_identity"
          }[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The gateway refuses calls as {{ $labels.reason }}.
