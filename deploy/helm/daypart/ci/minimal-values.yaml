image: { repository: daypart }
kafka: kafka:9092
secret: daypart
