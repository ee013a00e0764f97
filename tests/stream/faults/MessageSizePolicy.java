import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topics whose messages may exceed 8 MiB, as managed services do. */
public class MessageSizePolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata request) {
        if (Long.parseLong(request.configs().getOrDefault("max.message.bytes", "0")) > 8 << 20) {
            throw new PolicyViolationException("max.message.bytes must be at most 8 MiB");
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
