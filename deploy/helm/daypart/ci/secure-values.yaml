# One Deployment that does both roles, with Kafka over TLS and SASL.
image: { repository: daypart }
kafka: kafka-0.kafka:9093,kafka-1.kafka:9093
secret: daypart
tlsSecret: daypart-tls
settings:
  DAYPART_KAFKA_SECURITY: SASL_SSL
  DAYPART_KAFKA_SASL_MECHANISM: SCRAM-SHA-512
  DAYPART_KAFKA_USERNAME: daypart
  DAYPART_KAFKA_CA_FILE: /etc/daypart/tls/ca.crt
  DAYPART_PARTITIONS: 32
workers:
  profiles: null
  rerank: null
  both:
    replicas: 3
    resources: { requests: { cpu: 1, memory: 2Gi } }
podMonitor: { enabled: true, labels: { release: prometheus } }
