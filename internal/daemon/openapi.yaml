openapi: 3.0.3
info:
  title: Ration's host daemon
  version: "1"
  description: Rate limits that hold across a fleet, decided on this host.
servers:
  - url: http://127.0.0.1:7411
security:
  - {}
  - token: []
paths:
  /v1/check:
    post:
      operationId: check
      summary: Spend a cost if it fits now
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/CheckRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Admitted"}
        "429": {$ref: "#/components/responses/Refused"}
        4XX: {$ref: "#/components/responses/Mistake"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/wait:
    post:
      operationId: wait
      summary: Spend a cost as soon as it fits
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/WaitRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Admitted"}
        "429": {$ref: "#/components/responses/Refused"}
        4XX: {$ref: "#/components/responses/Mistake"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/reserve:
    post:
      operationId: reserve
      summary: Spend an estimate, to be settled later
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ReserveRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Admitted"}
        "429": {$ref: "#/components/responses/Refused"}
        4XX: {$ref: "#/components/responses/Mistake"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/settle:
    post:
      operationId: settle
      summary: Replace an estimate with the real cost; a repeat counts once
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SettleRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        4XX: {$ref: "#/components/responses/Mistake"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/refund:
    post:
      operationId: refund
      summary: Give tokens back
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/AmountRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        4XX: {$ref: "#/components/responses/Mistake"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/charge:
    post:
      operationId: charge
      summary: Spend tokens whether or not they fit
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/AmountRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        4XX: {$ref: "#/components/responses/Mistake"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/pause:
    post:
      operationId: pause
      summary: Refuse a key on every host for a time
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/PauseRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        4XX: {$ref: "#/components/responses/Mistake"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/acquire:
    post:
      operationId: acquire
      summary: Take a permit of a concurrency rule
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/AcquireRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Admitted"}
        "429": {$ref: "#/components/responses/Refused"}
        4XX: {$ref: "#/components/responses/Mistake"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/renew:
    post:
      operationId: renew
      summary: Put off the expiry of a permit or a reservation
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/RenewRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        4XX: {$ref: "#/components/responses/Mistake"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/release:
    post:
      operationId: release
      summary: Return a permit; a repeat is harmless
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ReleaseRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        4XX: {$ref: "#/components/responses/Mistake"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/describe:
    post:
      operationId: describe
      summary: Say which limit applies to a key
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/DescribeRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Limit"}
        4XX: {$ref: "#/components/responses/Mistake"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/forward-auth:
    get:
      operationId: forwardAuth
      summary: Tell a reverse proxy whether to pass a request on
      description: Takes any method. Without key or key_header, the key is the client's address.
      security:
        - {}
        - token: []
        - proxyToken: []
      parameters:
        - {name: rule, in: query, required: true, schema: {type: string}}
        - {name: key, in: query, schema: {type: string}, description: One key for every request.}
        - {name: key_header, in: query, schema: {type: string}, description: The header that holds the key.}
        - {name: cost, in: query, schema: {$ref: "#/components/schemas/Cost"}}
        - {name: refusal_status, in: query, schema: {type: integer, minimum: 400, maximum: 599, default: 429}}
        - {name: X-Forwarded-For, in: header, required: true, schema: {type: string}, description: Its last entry is the client.}
      responses:
        "200": {description: Pass the request on.}
        "429":
          description: Refused, in words for the end user.
          content: {text/plain: {schema: {type: string}}}
        default:
          description: A mistake, in JSON; or a refusal with refusal_status, in text.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Error"}}
            text/plain: {schema: {type: string}}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: A token with the role use or admin.}
    proxyToken: {type: apiKey, in: header, name: Ration-Token}
  responses:
    Admitted:
      description: Admitted.
      content: {application/json: {schema: {$ref: "#/components/schemas/Decision"}}}
    Refused:
      description: Refused, at no cost.
      headers:
        Retry-After: {description: Absent if waiting would never help., schema: {type: integer, minimum: 1}}
        RateLimit: {required: true, schema: {type: string}}
      content: {application/json: {schema: {$ref: "#/components/schemas/Decision"}}}
    Done:
      description: Done.
      content: {application/json: {schema: {type: object, additionalProperties: false}}}
    Limit:
      description: The key's limit.
      content: {application/json: {schema: {$ref: "#/components/schemas/Limit"}}}
    Mistake:
      description: >-
        400 a bad field, 401 no known token, 403 a token for another role or rule, 404 an unknown rule,
        409 settled before at another cost, 410 an id that has expired, 413 a body that is too large,
        422 a cost that can never fit.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Unavailable:
      description: The daemon has no rules yet, is stopping, or is at one of its own limits.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
  schemas:
    Key: {type: string, maxLength: 1024, default: "", description: At most 1024 bytes.}
    Cost: {type: integer, format: int64, minimum: 0, maximum: 1000000000000000, default: 1}
    Millis: {type: integer, format: int64, minimum: 0, maximum: 86400000}
    CheckRequest:
      type: object
      description: Either one check, or several in all, of which all are charged or none. A cost of 0 only looks.
      additionalProperties: false
      properties:
        rule: {type: string}
        key: {$ref: "#/components/schemas/Key"}
        cost: {type: integer, format: int64, minimum: 0}
        all: {type: array, minItems: 1, maxItems: 16, items: {$ref: "#/components/schemas/Check"}}
    Check:
      type: object
      additionalProperties: false
      required: [rule]
      properties:
        rule: {type: string}
        key: {$ref: "#/components/schemas/Key"}
        cost: {$ref: "#/components/schemas/Cost"}
    WaitRequest:
      type: object
      description: timeout_ms defaults to 30 s.
      additionalProperties: false
      required: [rule]
      properties:
        rule: {type: string}
        key: {$ref: "#/components/schemas/Key"}
        cost: {$ref: "#/components/schemas/Cost"}
        timeout_ms: {$ref: "#/components/schemas/Millis"}
    ReserveRequest:
      type: object
      description: After ttl_ms, 10 minutes by default, the estimate stands.
      additionalProperties: false
      required: [rule]
      properties:
        rule: {type: string}
        key: {$ref: "#/components/schemas/Key"}
        cost: {$ref: "#/components/schemas/Cost"}
        ttl_ms: {$ref: "#/components/schemas/Millis"}
    SettleRequest:
      type: object
      additionalProperties: false
      required: [id, cost]
      properties:
        id: {type: string}
        cost: {type: integer, format: int64, minimum: 0}
    AmountRequest:
      type: object
      additionalProperties: false
      required: [rule]
      properties:
        rule: {type: string}
        key: {$ref: "#/components/schemas/Key"}
        cost: {$ref: "#/components/schemas/Cost"}
    PauseRequest:
      type: object
      additionalProperties: false
      required: [rule, duration_ms]
      properties:
        rule: {type: string}
        key: {$ref: "#/components/schemas/Key"}
        duration_ms: {type: integer, format: int64, minimum: 0}
    AcquireRequest:
      type: object
      description: Waits only if given timeout_ms. After ttl_ms, 30 s by default, the permit is released.
      additionalProperties: false
      required: [rule]
      properties:
        rule: {type: string}
        key: {$ref: "#/components/schemas/Key"}
        timeout_ms: {$ref: "#/components/schemas/Millis"}
        ttl_ms: {$ref: "#/components/schemas/Millis"}
    RenewRequest:
      type: object
      description: ttl_ms counts from now, and defaults to what it was.
      additionalProperties: false
      required: [id]
      properties:
        id: {type: string}
        ttl_ms: {$ref: "#/components/schemas/Millis"}
    ReleaseRequest:
      type: object
      additionalProperties: false
      required: [id]
      properties:
        id: {type: string}
    DescribeRequest:
      type: object
      additionalProperties: false
      required: [rule]
      properties:
        rule: {type: string}
        key: {$ref: "#/components/schemas/Key"}
    Decision:
      type: object
      additionalProperties: false
      required: [allowed, rule, remaining, retry_after_ms]
      properties:
        allowed: {type: boolean}
        rule: {type: string, description: "In a refusal, the rule that refused."}
        remaining: {type: integer, format: int64, description: Fleet-wide and at most an interval old.}
        retry_after_ms: {type: integer, format: int64, minimum: 0}
        outage: {type: boolean, description: Decided under the rule's outage policy.}
        shadowed: {type: boolean, description: Admitted only because the rule is a shadow.}
        id: {type: string, description: The reservation or permit.}
        ttl_ms: {$ref: "#/components/schemas/Millis"}
    Limit:
      type: object
      description: Fields that are zero are left out.
      additionalProperties: false
      required: [kind]
      properties:
        kind: {type: string, enum: [bucket, strict, quota, concurrency, unlimited]}
        burst: {type: integer, format: int64, minimum: 0}
        tokens: {type: integer, format: int64, minimum: 0}
        period_us: {type: integer, format: int64, minimum: 0}
        calendar: {type: string, enum: [hour, day, week, month]}
        timezone: {type: string}
        target_latency_us: {type: integer, format: int64, minimum: 0}
    Error:
      type: object
      additionalProperties: false
      required: [error]
      properties:
        error: {type: string}
