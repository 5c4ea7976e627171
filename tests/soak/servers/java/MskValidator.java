import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;

/** Takes a token that has the form of MSK's, from one access key. It does not check the signature. */
public final class MskValidator implements AuthenticateCallbackHandler {
    private static final long SESSION_MS = 3000;

    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        if (!(callbacks[0] instanceof OAuthBearerValidatorCallback callback)) {
            throw new UnsupportedCallbackException(callbacks[0]);
        }
        String url = new String(Base64.getUrlDecoder().decode(callback.tokenValue()), StandardCharsets.UTF_8);
        Stream<String> parts = Stream.of(
                "https://kafka.eu-west-1.amazonaws.com/", "Action=kafka-cluster%3AConnect", "X-Amz-Credential=WELCOME%2F", "X-Amz-Signature=");
        if (parts.allMatch(url::contains)) {
            long now = System.currentTimeMillis();
            callback.token(new BasicOAuthBearerToken(callback.tokenValue(), Set.of(), now + SESSION_MS, "app", now));
        } else {
            callback.error("invalid_token", null, null);
        }
    }

    @Override
    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

    @Override
    public void close() {}
}
