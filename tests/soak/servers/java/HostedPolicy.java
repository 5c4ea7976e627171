import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topics as a hosted service does. The start of a topic's name says which. */
public final class HostedPolicy implements CreateTopicPolicy {
    private static final Set<String> FEW_SETTINGS = Set.of("cleanup.policy", "retention.ms", "retention.bytes");

    @Override
    public void validate(RequestMetadata request) {
        Map<String, String> settings = request.configs();
        boolean isRefused = false;
        if (request.topic().startsWith("confluent.")) {
            isRefused = number(settings, "segment.bytes", Long.MAX_VALUE) < 52_428_800L
                    || number(settings, "delete.retention.ms", 0) > 60_566_400_000L;
        } else if (request.topic().startsWith("serverless.")) {
            isRefused = !FEW_SETTINGS.containsAll(settings.keySet());
        } else if (request.topic().startsWith("uncompacted.")) {
            isRefused = settings.getOrDefault("cleanup.policy", "").contains("compact");
        }
        if (isRefused) {
            throw new PolicyViolationException("not on this service");
        }
    }

    private static long number(Map<String, String> settings, String name, long otherwise) {
        return settings.containsKey(name) ? Long.parseLong(settings.get(name)) : otherwise;
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
