"""What keeps Redis a view of Kafka: followers, loss detection, migration and maintenance."""
