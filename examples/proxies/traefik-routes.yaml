http:
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [add-token, ration, drop-token]
      service: app
  middlewares:
    ration:
      forwardAuth:
        address: http://127.0.0.1:7411/v1/forward-auth?rule=visitors
        trustForwardHeader: false
        authRequestHeaders: [Ration-Token]
    # These two matter only if the daemon has --tokens. An empty value removes
    # the header, so the application never sees the token.
    add-token:
      headers:
        customRequestHeaders:
          Ration-Token: '{{ env "RATION_TOKEN" }}'
    drop-token:
      headers:
        customRequestHeaders:
          Ration-Token: ""
  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8000
