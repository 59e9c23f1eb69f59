# Limits each client address to the rule "visitors".
#   traefik --configFile traefik.yaml
global:
  checkNewVersion: false
  sendAnonymousUsage: false
entryPoints:
  web:
    address: 127.0.0.1:8080
providers:
  file:
    filename: traefik-routes.yaml
