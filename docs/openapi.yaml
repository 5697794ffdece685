openapi: 3.1.0
info:
  title: procwitness daemon
  version: "1"
  description: >-
    The daemon serves this API on a Unix socket, where the client's user and groups decide its access. It can also serve
    it over mutual TLS, where x-right names the right that a client needs. reference/api.md gives the limits. Later
    releases may add fields to an answer.
servers:
  - url: http://localhost
    description: The Unix socket /run/procwitness/api.sock
security: [{}, {clientCertificate: []}]
paths:
  /v1/collections:
    post:
      operationId: collect
      summary: Collect evidence, store it, and return the sealed bundles
      x-right: collect
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Request"}}}
      responses:
        "200":
          description: One bundle. For a selection, one bundle for each process and then the host bundle, each on its own line
          headers:
            Procwitness-Stored: {description: Whether every bundle has been written to disk, required: true, schema: {type: boolean}}
            Procwitness-Store-Error: {description: Why a bundle was not stored, schema: {type: string}}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Bundle"}}
            application/jsonl: {schema: {type: string}}
        "429": {$ref: "#/components/responses/Later"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/alertmanager:
    post:
      operationId: receiveAlerts
      summary: Receive alerts, and collect the target of each firing alert once
      x-right: collect
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, description: "Alertmanager's webhook, version 4"}}}
      responses:
        "200":
          description: What the daemon did with each alert
          content: {application/json: {schema: {$ref: "#/components/schemas/Alerts"}}}
        "503": {$ref: "#/components/responses/Later"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/bundles:
    get:
      operationId: listBundles
      summary: List the stored bundles, oldest first
      x-right: read
      parameters:
        - {name: after, in: query, description: "List only bundles stored after this cursor. The value now means from the present on", schema: {type: string}}
        - {name: wait, in: query, description: "If no bundle matches yet, how long to wait for one, such as 30s. The limit is 5m", schema: {type: string}}
        - {name: limit, in: query, description: The most bundles to list, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: id_prefix, in: query, description: The start of the bundle's ID, schema: {type: string}}
        - {name: pid, in: query, description: The PID of the subject, schema: {type: integer, minimum: 1}}
        - {name: name, in: query, description: The name of the subject's process, schema: {type: string}}
        - {name: unit, in: query, description: The systemd unit of the subject's process, schema: {type: string}}
        - {name: subject, in: query, description: The kind of subject, schema: {type: string}}
        - {name: kind, in: query, description: The kind of diagnosis, schema: {type: string}}
        - {name: completeness, in: query, schema: {enum: [complete, partial]}}
        - {name: origin, in: query, description: "What started the collection: api, rule, rule:NAME, alert or alert:FINGERPRINT", schema: {type: string}}
        - {name: since, in: query, description: List only bundles stored at this time or later, schema: {type: string, format: date-time}}
        - {name: until, in: query, description: List only bundles stored at this time or earlier, schema: {type: string, format: date-time}}
      responses:
        "200":
          description: One page of the listing
          content: {application/json: {schema: {$ref: "#/components/schemas/Page"}}}
        "429": {$ref: "#/components/responses/Later"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/bundles/{id}:
    get:
      operationId: getBundle
      summary: Get a bundle, byte for byte as it was sealed
      x-right: read
      parameters: [{$ref: "#/components/parameters/ID"}]
      responses:
        "200":
          description: The bundle
          content: {application/json: {schema: {$ref: "#/components/schemas/Bundle"}}}
        "429": {$ref: "#/components/responses/Later"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/bundles/{id}/handoff:
    get:
      operationId: getHandoff
      summary: Get the handoff of a bundle
      x-right: read
      parameters: [{$ref: "#/components/parameters/ID"}]
      responses:
        "200":
          description: A summary of the bundle, of at most 8 KiB
          content: {application/json: {schema: {type: object}}}
        "429": {$ref: "#/components/responses/Later"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/episodes:
    get:
      operationId: listEpisodes
      summary: List the episodes in a span of time, in the order in which they began
      x-right: read
      parameters:
        - {name: since, in: query, description: List only episodes that were open at this time or later, schema: {type: string, format: date-time}}
        - {name: until, in: query, description: List only episodes that had begun by this time, schema: {type: string, format: date-time}}
      responses:
        "200":
          description: All matching episodes. This answer has no pages
          content: {application/json: {schema: {$ref: "#/components/schemas/History"}}}
        "429": {$ref: "#/components/responses/Later"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/key:
    get:
      operationId: getKey
      summary: Get the public key that verifies this host's bundles
      x-right: read
      responses:
        "200":
          description: An Ed25519 public key, as SubjectPublicKeyInfo in PEM
          content: {application/x-pem-file: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/keys:
    get:
      operationId: getKeys
      summary: Get the current public key, followed by this host's earlier ones
      x-right: read
      responses:
        "200":
          description: One or more Ed25519 public keys, each as SubjectPublicKeyInfo in PEM
          content: {application/x-pem-file: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/leaks:
    get:
      operationId: getLeaks
      summary: Get the leak budget, and the helpers that have leaked
      x-right: read
      responses:
        "200":
          description: The state of the budget
          content: {application/json: {schema: {$ref: "#/components/schemas/Leaks"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/status:
    get:
      operationId: getStatus
      summary: Get the daemon's health, rules, store, leaks and shipping
      x-right: read
      responses:
        "200":
          description: The status. A stalled daemon also answers with 200 here
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/rules:
    get:
      operationId: getRules
      summary: List the rules and their recent runs
      x-right: read
      responses:
        "200":
          description: Every rule
          content: {application/json: {schema: {$ref: "#/components/schemas/Rules"}}}
        default: {$ref: "#/components/responses/Problem"}
  /healthz:
    get:
      operationId: getHealth
      summary: Check that the daemon is not stalled
      x-right: read
      responses:
        "200":
          description: The daemon works, though it may have problems
          content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}
        "503": {$ref: "#/components/responses/Later"}
        default: {$ref: "#/components/responses/Problem"}
  /metrics:
    get:
      operationId: getMetrics
      summary: Get the metrics
      x-right: read
      responses:
        "200":
          description: The metrics, in Prometheus's text format
          content: {text/plain: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Problem"}
components:
  securitySchemes:
    clientCertificate: {type: mutualTLS}
  parameters:
    ID: {name: id, in: path, required: true, schema: {type: string, pattern: "^(sha256:)?[0-9a-f]{64}$"}}
  responses:
    Problem:
      description: The request was refused, or failed
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Later:
      description: The daemon cannot serve the request now. Try again later
      headers:
        Retry-After: {description: How many seconds to wait, required: true, schema: {type: integer}}
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
  schemas:
    Bundle: {type: object, description: A sealed bundle of the schema procwitness.bundle/1}
    Request:
      type: object
      description: >-
        Give exactly one of pid, pids, unit, cgroup, pod, container, name, port, tree, connection, peer, scan and triage.
        With watch you may give none, and the whole host is then watched.
      additionalProperties: false
      properties:
        pid: {type: integer, minimum: 1, description: Collect this process}
        pids: {type: array, description: Collect these processes, maxItems: 1024, items: {type: integer, minimum: 1}}
        tid: {type: integer, minimum: 1, description: Collect only this thread of pid}
        expect_start_ticks: {type: integer, minimum: 0, description: Refuse unless the process has these start ticks. This guards against a reused PID}
        unit: {type: string, description: Collect the processes of this systemd unit}
        cgroup: {type: string, description: Collect the processes in or below this cgroup}
        pod: {type: string, description: "Collect the processes of this pod, given as NAMESPACE/NAME"}
        container: {type: string, description: "Collect the container with this name, or whose ID starts with this. It may be given together with pod"}
        name: {type: string, description: Collect the processes with exactly this name}
        port: {type: integer, minimum: 1, maximum: 65535, description: Collect the processes that serve this TCP or UDP port}
        tree: {type: integer, minimum: 1, description: Collect this process and its descendants}
        connection: {type: string, description: "Collect the TCP connection behind PID:FD, or the busiest one to ADDRESS:PORT"}
        peer: {type: string, description: "Collect the process whose connection has this ADDRESS:PORT at its other end. Add port to choose the local port"}
        from: {type: object, description: "Goes with peer. It has the digest and subject of the waiting process's bundle, which the new bundle links to"}
        scan: {type: boolean, description: List the host's threads that are in the states given by state}
        triage: {type: boolean, description: "Find what is stuck on the host. The answer is one host bundle, whose surface host.causes ranks the root causes"}
        watch: {type: string, examples: [10s], description: "Watch for this long, up to api.max_timeout. The answer is one host bundle, whose surface host.watch says where the time went"}
        state: {type: string, default: D, description: "Goes with scan. State letters as ps shows them, or all"}
        timeout: {type: string, examples: [10s], description: The deadline for the whole collection}
        surface_timeout: {type: string, examples: [1s], description: How long one read may go without progress}
        engine: {type: string, enum: [auto, ebpf, procfs], description: How threads are read}
        ptrace: {type: boolean, description: Briefly pause running threads. This needs api.allow_ptrace}
    Page:
      type: object
      required: [bundles, next, more, removed, reset]
      properties:
        bundles: {type: array, items: {$ref: "#/components/schemas/Entry"}}
        next: {type: string, description: Pass this as after to continue the listing}
        more: {type: boolean, description: More matching bundles are already stored after next}
        removed: {type: integer, description: How many bundles between after and next have been deleted}
        reset: {type: boolean, description: "The cursor came from another store, so this listing starts at the oldest bundle"}
    Entry:
      type: object
      description: A stored bundle. The fields name, unit and summary hold text from a target, so do not trust them
      required: [id, stored_at, origin, subject, started_at, finished_at, completeness, bytes]
      properties:
        id: {type: string}
        cursor: {type: string, description: Pass this as after to continue after this entry}
        stored_at: {type: string, format: date-time}
        origin: {type: string, description: "What started the collection: api, rule:NAME or alert:FINGERPRINT@STARTS_AT"}
        subject: {type: object, description: The bundle's subject}
        started_at: {type: string, format: date-time}
        finished_at: {type: string, format: date-time}
        completeness: {type: string, enum: [complete, partial]}
        name: {type: string}
        unit: {type: string}
        kind: {type: string}
        summary: {type: string, maxLength: 512}
        bytes: {type: integer}
    History:
      type: object
      required: [episodes, problems]
      properties:
        episodes: {type: array, items: {$ref: "#/components/schemas/Episode"}}
        problems: {type: array, description: Reasons why some episodes may be missing, items: {type: string}}
    Episode:
      type: object
      description: One hang, from its start to its end. Its summary and names hold text from targets, so do not trust them
      required: [id, host, boot_id, cause, kind, summary, cycle, began_at, last_seen_at, open, waiters, waiter_count, culprits, bundles]
      properties:
        id: {type: string}
        host: {type: string}
        boot_id: {type: string}
        cause: {type: string, description: The ID that triage gives this cause}
        kind: {type: string}
        summary: {type: string, maxLength: 1024}
        cycle: {type: boolean}
        began_at: {type: string, format: date-time, description: The hang began at this time or earlier}
        last_seen_at: {type: string, format: date-time}
        open: {type: boolean}
        ended_at: {type: string, format: date-time}
        end: {type: string, enum: [cleared, unconfirmed, unobserved, reboot]}
        brief: {type: boolean, description: "The hang has lasted under 5 s, so the webhook was not called"}
        count: {type: integer, description: "How often a recurring stall has happened. The other times then describe its latest occurrence"}
        first_began_at: {type: string, format: date-time}
        longest_ms: {type: integer, description: How long the longest earlier occurrence lasted}
        killed: {type: array, description: The waiters that were killed by a signal, items: {$ref: "#/components/schemas/Party"}}
        waiters: {type: array, maxItems: 4096, items: {$ref: "#/components/schemas/Party"}}
        waiter_count: {type: integer, description: The most processes that waited at once}
        culprits: {type: array, items: {$ref: "#/components/schemas/Party"}}
        bundles: {type: array, description: The IDs of its bundles. Some may have been deleted since, items: {type: string}}
        unsaved: {type: boolean, description: This state has not been written to disk yet}
    Party:
      type: object
      required: [pid, start_ticks, name]
      properties:
        pid: {type: integer}
        start_ticks: {type: integer}
        name: {type: string}
        unit: {type: string}
        container_id: {type: string}
        pod: {type: string, description: NAMESPACE/NAME}
        container: {type: string}
        image: {type: string}
        inferred: {type: boolean, description: "This process was not read. It waits in the same way as others that were read"}
    Leaks:
      type: object
      required: [budget, live, leaked, journal_damaged]
      properties:
        budget: {type: integer}
        live: {type: integer}
        leaked: {type: array, items: {type: object, description: The same as an entry of a bundle's leaked_helpers}}
        journal_damaged: {type: boolean}
    Status:
      type: object
      required: [health, problems, version, started_at, episodes, rules, store, leaks]
      properties:
        health: {type: string, enum: [ok, degraded, stalled]}
        problems: {type: array, items: {type: string}}
        version: {type: string}
        started_at: {type: string, format: date-time}
        episodes: {type: object, description: Has the fields enabled and open}
        rules: {type: array, items: {type: object, description: "Has the fields name, enabled, captured and problem"}}
        store: {type: object, description: "Has the fields dir, bundles, bytes, max_bytes, backlog and problem"}
        leaks: {type: object, description: "The same as the answer of /v1/leaks"}
        shipping: {type: object, description: "Has the fields bucket, lag_ms and problem. It is absent if shipping is off"}
    Rules:
      type: object
      required: [rules]
      properties:
        rules: {type: array, items: {$ref: "#/components/schemas/Rule"}}
    Rule:
      type: object
      required: [name, states, when, for, cooldown, enabled, runs, totals]
      properties:
        name: {type: string}
        states: {type: string}
        when: {type: string}
        keep: {type: string}
        for: {type: string}
        cooldown: {type: string}
        enabled: {type: boolean}
        disabled_reason: {type: string, description: Why the rule was turned off after repeated failures}
        problem: {type: string, description: Why the rule may be missing hangs now}
        runs: {type: array, maxItems: 64, items: {$ref: "#/components/schemas/Run"}}
        totals: {type: object, description: How many runs had each outcome since the daemon started, additionalProperties: {type: integer}}
    Run:
      type: object
      required: [at, last_at, count, outcome, processes, pids]
      properties:
        at: {type: string, format: date-time}
        last_at: {type: string, format: date-time}
        count: {type: integer, description: How many runs this record stands for}
        outcome: {type: string, enum: [pending, captured, summarised, discarded, suppressed, failed, disabled]}
        reason: {type: string}
        processes: {type: integer, description: How many processes the latest of these runs was about}
        pids: {type: array, maxItems: 16, items: {type: integer}}
        bundle: {type: string}
    Alerts:
      type: object
      required: [alerts]
      properties:
        alerts: {type: array, items: {$ref: "#/components/schemas/Alert"}}
        truncated: {type: integer, description: How many alerts Alertmanager left out of the webhook}
    Alert:
      type: object
      required: [fingerprint, action]
      properties:
        fingerprint: {type: string}
        action: {type: string, enum: [collected, repeated, ignored, failed]}
        reason: {type: string}
        bundles: {type: array, description: The IDs of the stored bundles. The alert_delivery bundle comes first, items: {type: string}}
    Health:
      type: object
      required: [status, version, problems]
      properties:
        status: {type: string, enum: [ok, degraded]}
        version: {type: string}
        last_scan: {type: string, format: date-time}
        problems: {type: array, items: {type: string}}
    Problem:
      type: object
      required: [type, title, status, detail]
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
