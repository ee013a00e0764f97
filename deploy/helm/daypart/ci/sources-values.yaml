# A service's own topic, OAuth, an extra volume and weekly retraining.
image: { repository: daypart }
kafka: kafka:9093
secret: daypart
config: |
  kafka_security = "SASL_SSL"
  kafka_sasl_mechanism = "OAUTHBEARER"
  kafka_oauth_token_url = "https://login.example.com/token"
  kafka_username = "daypart"
  kafka_ca_file = "/etc/kafka-ca/ca.crt"

  [[sources]]
  topic = "player.events"
  kind = "events"
  fields = { user_id = "user.id", track_id = "item.id", timestamp = "meta.ts" }
serviceAccount:
  annotations: { example.com/role: daypart }
extraVolumes:
  - { name: kafka-ca, configMap: { name: kafka-ca } }
extraVolumeMounts:
  - { name: kafka-ca, mountPath: /etc/kafka-ca, readOnly: true }
retrain: { enabled: true }
