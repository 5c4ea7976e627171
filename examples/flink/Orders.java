import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/** Prints the orders topic named by the first argument as Flink's changelog. A second argument, json, reads JSON. */
public class Orders {
    // A DECIMAL's scale must be the column's, and TIMESTAMP(3) needs time_precision = "millis".
    // Flink checks neither, and would read wrong numbers.
    private static final String TABLE = """
        CREATE TABLE orders (
            id INT NOT NULL,
            customer_id INT,
            status STRING,
            total DECIMAL(10, 2),
            due DATE,
            placed_at TIMESTAMP(3)
        ) WITH (
            'connector' = 'kafka',
            'topic' = %s,
            'properties.bootstrap.servers' = %s,
            'properties.isolation.level' = 'read_committed',
            'scan.startup.mode' = 'earliest-offset',
            'scan.bounded.mode' = 'latest-offset',
            %s
        )""";
    private static final String AVRO = "'format' = 'debezium-avro-confluent', 'debezium-avro-confluent.url' = %s";
    private static final String JSON =
        "'format' = 'debezium-json', 'debezium-json.timestamp-format.standard' = 'ISO-8601'";

    public static void main(String[] arguments) throws Exception {
        var flink = TableEnvironment.create(EnvironmentSettings.inStreamingMode());
        flink.getConfig()
            .set("parallelism.default", "1")
            .set("rest.bind-address", "127.0.0.1")
            .set("jobmanager.bind-host", "127.0.0.1")
            .set("taskmanager.bind-host", "127.0.0.1");
        var isJson = arguments.length > 1 && arguments[1].equals("json");
        var format = isJson ? JSON : AVRO.formatted(literal(System.getenv("REGISTRY_URL")));
        flink.executeSql(TABLE.formatted(literal(arguments[0]), literal(System.getenv("KAFKA_BROKERS")), format));
        try (var rows = flink.executeSql("SELECT * FROM orders").collect()) {
            rows.forEachRemaining(System.out::println);
        }
    }

    private static String literal(String text) {
        return "'" + text.replace("'", "''") + "'";
    }
}
