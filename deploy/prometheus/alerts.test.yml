# Each test has series that must raise its alert beside series that must not.
rule_files:
  - alerts.yml

tests:
  - name: slow first tokens
    interval: 1m
    input_series:
      - series: gen_ai_server_time_to_first_token_seconds_bucket{streamtap_proxy="p", gen_ai_request_model="slow", le="5"}
        values: 0+0x20
      - series: gen_ai_server_time_to_first_token_seconds_bucket{streamtap_proxy="p", gen_ai_request_model="slow", le="10"}
        values: 0+60x20
      - series: gen_ai_server_time_to_first_token_seconds_bucket{streamtap_proxy="p", gen_ai_request_model="slow", le="+Inf"}
        values: 0+60x20
      - series: gen_ai_server_time_to_first_token_seconds_bucket{streamtap_proxy="p", gen_ai_request_model="quick", le="5"}
        values: 0+60x20
      - series: gen_ai_server_time_to_first_token_seconds_bucket{streamtap_proxy="p", gen_ai_request_model="quick", le="+Inf"}
        values: 0+60x20
    alert_rule_test:
      - alertname: StreamtapSlowFirstTokens
        eval_time: 5m
      - alertname: StreamtapSlowFirstTokens
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, streamtap_proxy: p, gen_ai_request_model: slow }
            exp_annotations: { summary: The p95 time to first token of slow is 9.75s. }

  - name: clients that give up are abandoned waits, and refused ones are errors
    interval: 1m
    input_series:
      - series: streamtap_requests_total{streamtap_proxy="overloaded", streamtap_outcome="completed"}
        values: 0+60x20
      - series: streamtap_requests_total{streamtap_proxy="overloaded", streamtap_outcome="cancelled"}
        values: 0+60x20
      - series: streamtap_abandoned_wait_seconds_count{streamtap_proxy="overloaded", streamtap_outcome="cancelled"}
        values: 0+60x20
      - series: streamtap_requests_total{streamtap_proxy="down", streamtap_outcome="unreachable"}
        values: 0+60x20
      - series: streamtap_abandoned_wait_seconds_count{streamtap_proxy="down", streamtap_outcome="unreachable"}
        values: 0+60x20
      - series: streamtap_requests_total{streamtap_proxy="well", streamtap_outcome="completed"}
        values: 0+60x20
      - series: streamtap_requests_total{streamtap_proxy="well", streamtap_outcome="http_error"}
        values: 0+1x20
      - series: streamtap_requests_total{streamtap_proxy="well", streamtap_outcome="redirected"}
        values: 0+60x20
    alert_rule_test:
      - alertname: StreamtapAbandonedWaits
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, streamtap_proxy: overloaded }
            exp_annotations: { summary: 50% of requests are given up before any output. }
      - alertname: StreamtapErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, streamtap_proxy: down }
            exp_annotations: { summary: 100% of requests fail. }

  - name: a hung server shows before any request ends
    interval: 1m
    input_series:
      - series: streamtap_oldest_wait_seconds{instance="hung"}
        values: 0+60x10
      - series: streamtap_stalled_requests{instance="hung"}
        values: 3+0x10
      - series: streamtap_oldest_wait_seconds{instance="well"}
        values: 2+0x10
      - series: streamtap_stalled_requests{instance="well"}
        values: 0 1 0 0 0 1 1 0 0 0 1
    alert_rule_test:
      - alertname: StreamtapLongWait
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: hung }
            exp_annotations: { summary: A request on hung has had no output for 10m 0s. }
      - alertname: StreamtapFrozenStreams
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: hung }
            exp_annotations: { summary: 3 open streams on hung are silent. }

  - name: stalls, and not the gaps before tool calls
    interval: 1m
    input_series:
      - series: streamtap_requests_total{streamtap_proxy="stalling"}
        values: 0+60x20
      - series: streamtap_notes_total{streamtap_proxy="stalling", streamtap_note="stalled"}
        values: 0+15x20
      - series: streamtap_requests_total{streamtap_proxy="agents"}
        values: 0+60x20
      - series: streamtap_notes_total{streamtap_proxy="agents", streamtap_note="tool_call_gap"}
        values: 0+60x20
    alert_rule_test:
      - alertname: StreamtapStalls
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, streamtap_proxy: stalling }
            exp_annotations: { summary: 25% of requests stall after their first output. }

  - name: broken replies of one model, even beside a busier healthy one
    interval: 1m
    input_series:
      - series: streamtap_requests_total{gen_ai_request_model="bad"}
        values: 0+60x20
      - series: streamtap_broken_replies_total{gen_ai_request_model="bad"}
        values: 0+15x20
      - series: streamtap_requests_total{gen_ai_request_model="good"}
        values: 0+6000x20
      - series: streamtap_broken_replies_total{gen_ai_request_model="good"}
        values: 0+6x20
    alert_rule_test:
      - alertname: StreamtapBrokenReplies
        eval_time: 5m
      - alertname: StreamtapBrokenReplies
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, gen_ai_request_model: bad }
            exp_annotations: { summary: 25% of the replies from bad are broken. }

  - name: cache misses, by their cause
    interval: 1m
    input_series:
      - series: streamtap_tokens_total{gen_ai_request_model="m", gen_ai_token_type="input"}
        values: 0+6000x40
      - series: streamtap_prefix_missed_tokens_total{gen_ai_request_model="m", streamtap_prefix_verdict="prompt_changed"}
        values: 0+3000x40
      - series: streamtap_prefix_missed_tokens_total{gen_ai_request_model="m", streamtap_prefix_verdict="not_reused"}
        values: 0+600x40
    alert_rule_test:
      - alertname: StreamtapCacheMisses
        eval_time: 10m
      - alertname: StreamtapCacheMisses
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, gen_ai_request_model: m, streamtap_prefix_verdict: prompt_changed }
            exp_annotations: { summary: About 50% of the input to m misses the prefix cache (prompt_changed). }

  - name: a blind spot alerts from its first request, and again when it recurs
    interval: 1m
    input_series:
      - series: streamtap_notes_total{gen_ai_request_model="m", streamtap_note="unknown_field"}
        values: _x5 1+0x30 2+0x10
      - series: streamtap_notes_total{gen_ai_request_model="m", streamtap_note="cold_start"}
        values: 0+1x45
    alert_rule_test:
      - alertname: StreamtapBlindSpot
        eval_time: 6m
        exp_alerts: &blind-spot
          - exp_labels: { severity: info, gen_ai_request_model: m, streamtap_note: unknown_field }
            exp_annotations:
              summary: Replies of m were not fully read (unknown_field), so their figures may be wrong.
      - alertname: StreamtapBlindSpot
        eval_time: 30m
      - alertname: StreamtapBlindSpot
        eval_time: 40m
        exp_alerts: *blind-spot

  - name: dropped telemetry, and not a backend that takes only traces
    interval: 1m
    input_series:
      - series: streamtap_dropped_total{instance="a", streamtap_sink="log", streamtap_reason="write_failed"}
        values: 0+5x20
      - series: streamtap_dropped_total{instance="a", streamtap_sink="spans", streamtap_reason="queue_full"}
        values: 7+0x20
      - series: streamtap_dropped_total{instance="a", streamtap_sink="metrics", streamtap_reason="unsupported"}
        values: 0+6x20
    alert_rule_test:
      - alertname: StreamtapDroppedTelemetry
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, streamtap_sink: log, streamtap_reason: write_failed }
            exp_annotations: { summary: a is dropping telemetry for log (write_failed). }

  - name: the proxies of one process share its connection limit
    interval: 1m
    input_series:
      - series: streamtap_connections_open{instance="a", streamtap_proxy="p"}
        values: 45+0x10
      - series: streamtap_connections_open{instance="a", streamtap_proxy="q"}
        values: 45+0x10
      - series: streamtap_connections_limit{instance="a"}
        values: 100+0x10
      - series: streamtap_connections_open{instance="b", streamtap_proxy="p"}
        values: 90+0x10
      - series: streamtap_connections_limit{instance="b"}
        values: 1000+0x10
      - series: streamtap_connections_rejected_total{instance="a", streamtap_proxy="p"}
        values: 7+0x10
      - series: streamtap_connections_rejected_total{instance="b", streamtap_proxy="p"}
        values: 0 0 0 0 3+0x6
    alert_rule_test:
      - alertname: StreamtapConnectionLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a is at 90% of its connection limit. }
      - alertname: StreamtapRejectedConnections
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: b }
            exp_annotations: { summary: b has rejected clients at its connection limit. }
      - alertname: StreamtapRejectedConnections
        eval_time: 10m

  - name: one thread that keeps lagging, and not a single hiccup
    interval: 1m
    input_series:
      - series: streamtap_thread_lag_seconds{instance="a", streamtap_thread="0"}
        values: 0.001+0x10
      - series: streamtap_thread_lag_seconds{instance="a", streamtap_thread="1"}
        values: 0.25+0x10
      - series: streamtap_thread_lag_seconds{instance="b", streamtap_thread="0"}
        values: 0.001+0x6 2 2
    alert_rule_test:
      - alertname: StreamtapThreadLag
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a is delaying streams by up to 250ms. }

  - name: one hung replica behind an upstream that makes progress
    interval: 1m
    input_series:
      - series: streamtap_upstream_silence_seconds{instance="a", streamtap_proxy="p"}
        values: 0+0x5
      - series: streamtap_upstream_silence_seconds{instance="a", streamtap_proxy="p", streamtap_replica="gpu-2"}
        values: 0+60x5
      - series: streamtap_upstream_silence_seconds{instance="b", streamtap_proxy="p"}
        values: 0 60 0 60 0 60
    alert_rule_test:
      - alertname: StreamtapHungEngine
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, streamtap_proxy: p }
            exp_annotations: { summary: An engine behind a has had work and shown no progress for 3m 0s. }

  - name: a cause that takes much of the time, and not a small one or an agent's tools
    interval: 1m
    input_series:
      - series: streamtap_request_time_seconds_total{streamtap_proxy="p", streamtap_part="queue"}
        values: 0+60x15
      - series: streamtap_request_time_seconds_total{streamtap_proxy="p", streamtap_part="decode"}
        values: 0+40x15
      - series: streamtap_lost_time_seconds_total{streamtap_proxy="p", streamtap_cause="queueing"}
        values: 0+60x15
      - series: streamtap_lost_time_seconds_total{streamtap_proxy="p", streamtap_cause="stalls"}
        values: 0+5x15
      - series: streamtap_lost_time_seconds_total{streamtap_proxy="p", streamtap_cause="between_turns"}
        values: 0+300x15
    alert_rule_test:
      - alertname: StreamtapLostTime
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, streamtap_proxy: p, streamtap_cause: queueing }
            exp_annotations:
              summary: >-
                Requests lose 60% of their time to queueing.
                The live page says since when, and what to change.
