# The thresholds suit interactive chat. Set your own, and test them:
#   promtool test rules alerts.test.yml
groups:
  - name: streamtap
    rules:
      - alert: StreamtapSlowFirstTokens
        # Other gateways export this metric too. Only streamtap's has `streamtap_proxy`.
        expr: |
          histogram_quantile(0.95, sum by (le, job, streamtap_proxy, gen_ai_request_model) (
            rate(gen_ai_server_time_to_first_token_seconds_bucket{streamtap_proxy!=""}[5m])
          )) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            The p95 time to first token of {{ $labels.gen_ai_request_model }}
            is {{ $value | humanizeDuration }}.

      - alert: StreamtapLostTime
        # An agent's time in its tools is not the server's, and a full batch is the price of its use.
        expr: |
          sum by (job, streamtap_proxy, streamtap_cause) (
            rate(streamtap_lost_time_seconds_total{streamtap_cause!~"between_turns|busy_engine"}[5m])
          )
          / ignoring (streamtap_cause) group_left
          sum by (job, streamtap_proxy) (rate(streamtap_request_time_seconds_total[5m])) > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Requests lose {{ $value | humanizePercentage }} of their time to {{ $labels.streamtap_cause }}.
            The live page says since when, and what to change.

      - alert: StreamtapAbandonedWaits
        # Under overload TTFT can look fine, because those who give up are not in it.
        expr: |
          sum by (job, streamtap_proxy) (
            rate(streamtap_abandoned_wait_seconds_count{streamtap_outcome=~"cancelled|timeout"}[5m])
          )
          / sum by (job, streamtap_proxy) (rate(streamtap_requests_total[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are given up before any output."

      - alert: StreamtapLongWait
        # A server that has hung ends no request, so no counter shows it.
        expr: max by (job, instance, streamtap_proxy) (streamtap_oldest_wait_seconds) > 120
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            A request on {{ $labels.instance }} has had no output
            for {{ $value | humanizeDuration }}.

      - alert: StreamtapHungEngine
        # Unlike the oldest wait, this keeps rising while clients give up and retry.
        expr: max by (job, instance, streamtap_proxy) (streamtap_upstream_silence_seconds) > 120
        labels:
          severity: critical
        annotations:
          summary: >-
            An engine behind {{ $labels.instance }} has had work and shown no progress
            for {{ $value | humanizeDuration }}.

      - alert: StreamtapStalls
        expr: |
          sum by (job, streamtap_proxy) (rate(streamtap_notes_total{streamtap_note="stalled"}[5m]))
          / sum by (job, streamtap_proxy) (rate(streamtap_requests_total[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests stall after their first output."

      - alert: StreamtapFrozenStreams
        expr: sum by (job, instance, streamtap_proxy) (streamtap_stalled_requests) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} open streams on {{ $labels.instance }} are silent."

      - alert: StreamtapErrors
        expr: |
          sum by (job, streamtap_proxy) (
            rate(streamtap_requests_total{streamtap_outcome!~"completed|cancelled|redirected"}[5m])
          )
          / sum by (job, streamtap_proxy) (rate(streamtap_requests_total[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."

      - alert: StreamtapBrokenReplies
        # These replies have the status 200 and usually complete, so no other alert sees them.
        expr: |
          sum by (job, streamtap_proxy, gen_ai_request_model) (rate(streamtap_broken_replies_total[5m]))
          / sum by (job, streamtap_proxy, gen_ai_request_model) (rate(streamtap_requests_total[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the replies from {{ $labels.gen_ai_request_model }}
            are broken.

      - alert: StreamtapCacheMisses
        # The verdict says whose it is to fix: the application's, the router's or the server's.
        expr: |
          sum by (job, streamtap_proxy, gen_ai_request_model, streamtap_prefix_verdict) (
            rate(streamtap_prefix_missed_tokens_total[15m])
          )
          / ignoring (streamtap_prefix_verdict) group_left
          sum by (job, streamtap_proxy, gen_ai_request_model) (
            rate(streamtap_tokens_total{gen_ai_token_type="input"}[15m])
          ) > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            About {{ $value | humanizePercentage }} of the input to {{ $labels.gen_ai_request_model }}
            misses the prefix cache ({{ $labels.streamtap_prefix_verdict }}).

      - alert: StreamtapBlindSpot
        # A note's series begins at 1, which `increase` misses, so the second half finds new ones.
        expr: |
          count by (job, streamtap_proxy, gen_ai_request_model, streamtap_note) (
            increase(streamtap_notes_total{streamtap_note=~"unknown_.+|.+_event|tap_failed"}[15m]) > 0
            or (
              streamtap_notes_total{streamtap_note=~"unknown_.+|.+_event|tap_failed"}
              unless streamtap_notes_total offset 15m
            )
          )
        labels:
          severity: info
        annotations:
          summary: >-
            Replies of {{ $labels.gen_ai_request_model }} were not fully read
            ({{ $labels.streamtap_note }}), so their figures may be wrong.

      - alert: StreamtapDroppedTelemetry
        # `unsupported` is a backend that takes only one signal, which is no fault.
        expr: |
          sum by (job, instance, streamtap_sink, streamtap_reason) (
            rate(streamtap_dropped_total{streamtap_reason!="unsupported"}[5m])
          ) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} is dropping telemetry
            for {{ $labels.streamtap_sink }} ({{ $labels.streamtap_reason }}).

      - alert: StreamtapConnectionLimit
        # The limit covers all of a process's proxies together.
        expr: |
          sum by (job, instance) (streamtap_connections_open)
          / max by (job, instance) (streamtap_connections_limit) > 0.8
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of its connection limit."

      - alert: StreamtapRejectedConnections
        # A burst can reach the limit between two scrapes.
        expr: sum by (job, instance) (increase(streamtap_connections_rejected_total[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has rejected clients at its connection limit."

      - alert: StreamtapThreadLag
        # The gauge holds a minute's worst, so a single hiccup does not last long enough to fire.
        expr: max by (job, instance) (streamtap_thread_lag_seconds) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} is delaying streams by up to {{ $value | humanizeDuration }}.
