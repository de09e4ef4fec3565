// The shapes that view.rs sends. Only the type checker reads this file. Times are in ms.

/** @typedef {number | null} Figure A number, or null where it was not observed. */

/** @typedef {{count: number, p50: Figure, p95: Figure, p99: Figure}} Percentiles */

/**
 * @typedef {object} Stretch The figures of one stretch of time.
 * @property {number} age Seconds since it began.
 * @property {number} seconds
 * @property {number} requests
 * @property {number} errors
 * @property {number} abandoned
 * @property {number} broken
 * @property {Record<string, number>} finishes
 * @property {Record<string, number>} outcomes
 * @property {Record<string, number>} notes
 * @property {[part: string, seconds: number][]} time
 * @property {Percentiles} ttft
 * @property {Percentiles} first_answer
 * @property {Percentiles} tpot
 * @property {Percentiles} itl
 * @property {Figure} output_rate
 * @property {Figure} input_rate
 * @property {boolean} estimated
 * @property {Figure} cache_reached From 0 to 1.
 * @property {boolean} has_cached_counts
 * @property {Figure} cache_possible
 * @property {Figure} in_flight
 */

/**
 * @typedef {object} OpenRequest
 * @property {string} trace_id
 * @property {string} span_id
 * @property {string | null} proxy
 * @property {string} api
 * @property {string | null} model
 * @property {string} phase
 * @property {boolean} streaming
 * @property {boolean} stalled
 * @property {number} age_ms
 * @property {Figure} ttft_ms
 * @property {Figure} first_answer_ms
 * @property {Figure} last_output_ms
 * @property {number} output_events
 */

/**
 * @typedef {object} LogRecord The keys of a record that the page reads by name.
 * @property {string} start
 * @property {string} trace_id
 * @property {string} span_id
 * @property {string} api
 * @property {number | null} status
 * @property {string | null} request_model
 * @property {string | null} response_model
 * @property {string} outcome
 * @property {string | null} upstream
 * @property {string | null} finish
 * @property {ErrorInfo | null} error
 * @property {Figure} ttft_ms
 * @property {Figure} first_answer_ms
 * @property {Figure} tpot_ms
 * @property {number} duration_ms
 * @property {{queued_behind: string | null} | null} breakdown
 * @property {Interference | null} interference
 * @property {{max: number} | null} itl_ms
 * @property {{total_ms: number} | null} pauses
 * @property {Figure} input_tokens
 * @property {Figure} cached_input_tokens
 * @property {Figure} output_tokens
 * @property {string[]} notes
 * @property {{id: string, thread: string | null, turn: number, think_ms: Figure} | null} session
 * @property {{verdict: string, missed_tokens: Figure, compared_with: string | null} | null} prefix
 */

/** @typedef {{part: string, at: number, ms: number, is_estimate: boolean}} Segment One part of a breakdown. */
/** @typedef {{suffered_ms: number, cause_span_id: string | null, caused_ms: number, victims: number}} Interference */
/** @typedef {{summary: string, evidence: string, advice: string}} Wording */
/** @typedef {{kind: string, requests: number, wording: Wording}} Finding */
/** @typedef {{phase: string, summary: string, advice: string}} Alert */
/** @typedef {{type: string | null, code: string | null}} ErrorInfo */
/** @typedef {{outcome: string, upstream: string | null, status: number | null, error: ErrorInfo | null}} OutcomeCause */
/** @typedef {{name: string, base_url: string, upstream: string}} ProxyInfo */
/** @typedef {{meaning: string, action: string}} Help */

/**
 * @typedef {object} Finished
 * @property {LogRecord} record
 * @property {Segment[]} segments
 * @property {boolean} estimated
 * @property {Record<string, number>} at_least Lower bounds, by the figure's key.
 * @property {string | null} prefix_help
 */

/** @typedef {{id: string, rows: Finished[], matching: number}} SessionView */

/**
 * @typedef {object} Miss One cause of prefix-cache misses.
 * @property {string} title
 * @property {string} action
 * @property {number} requests
 * @property {Figure} missed_tokens
 * @property {Figure} seconds
 */

/**
 * @typedef {object} TimelineRow
 * @property {string} span_id
 * @property {number} start_us Since 1970.
 * @property {number} duration_ms
 * @property {string | null} model
 * @property {string} labels
 * @property {string | null} outcome Null while it is open.
 * @property {Figure} uncached_tokens
 * @property {boolean} uncached_tokens_estimated
 * @property {Interference | null} interference
 * @property {string | null} queued_behind
 * @property {Segment[]} segments
 * @property {{at: number, ms: number}[]} pauses
 */

/**
 * @typedef {object} OpenList
 * @property {number} count
 * @property {Record<string, number>} phases With "stalled", and without those that have no request.
 * @property {number} matching
 * @property {OpenRequest[]} requests
 */

/**
 * @typedef {object} View
 * @property {string} instance
 * @property {boolean} simulated
 * @property {ProxyInfo[]} proxies
 * @property {boolean} idle
 * @property {string[]} models
 * @property {number} now_ms
 * @property {number} started_ms
 * @property {number} step_seconds
 * @property {Finding[]} findings
 * @property {Alert[]} alerts
 * @property {string} no_findings
 * @property {{at: string, text: string}[]} changes
 * @property {Miss[]} cache_misses
 * @property {string[]} verdicts
 * @property {Stretch} total
 * @property {Stretch[]} points
 * @property {OpenList} open
 * @property {{rows: TimelineRow[], complete_since_us: number | null}} timeline
 * @property {{rows: Finished[], matching: number, labels: string[], clients: string[]}} recent
 * @property {string | null} follow The span id that was asked for.
 * @property {{open?: OpenRequest, finished?: Finished} | null} followed
 * @property {SessionView | null} session
 * @property {number} since
 * @property {number} until
 * @property {[OutcomeCause, number][]} causes The commonest first.
 * @property {Record<string, Help & {error: boolean}>} outcome_help
 * @property {Record<string, Help>} advice
 * @property {string[]} broken_notes
 * @property {UnmeasuredPath[]} unmeasured
 */

/**
 * @typedef {object} UnmeasuredPath
 * @property {string} path
 * @property {number} requests
 * @property {string | null} mapping
 */

export {};
