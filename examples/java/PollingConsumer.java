import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;

/**
 * Writes a receipt for each payment, exactly once, however often this program or the server is restarted.
 *
 * <p>usage: java -cp /usr/share/java/postgresql.jar PollingConsumer.java [URL [COUNT]]
 *
 * <p>It runs for ever, or until it has handled COUNT payments. Run ../consumers.sql first.
 */
public class PollingConsumer {
    private static final int BATCH = 100;

    public static void main(String[] args) throws SQLException, InterruptedException {
        String url = args.length > 0 ? args[0] : "jdbc:postgresql://127.0.0.1:5477/postgres?user=postgres";
        long left = args.length > 1 ? Long.parseLong(args[1]) : Long.MAX_VALUE;
        DriverManager.getDriver(url); // A missing driver fails here, instead of looking like a server that is down.
        while (left > 0) {
            try (Connection connection = DriverManager.getConnection(url)) {
                connection.setAutoCommit(false);
                while (left > 0) {
                    left -= poll(connection, Math.min(left, BATCH));
                }
            } catch (SQLException error) {
                // Class 08 is a lost connection, and 57P a server that is stopping or starting.
                if (!String.valueOf(error.getSQLState()).matches("08.*|57P.*")) {
                    throw error;
                }
                // There is nothing to remember: the next FETCH starts after the last acknowledgement that committed.
                System.err.println("trying again: " + error.getMessage());
                Thread.sleep(1000);
            }
        }
    }

    /** Handles up to {@code most} payments. The receipts and the acknowledgement commit together, or not at all. */
    private static int poll(Connection connection, long most) throws SQLException {
        List<String> handled = new ArrayList<>();
        try (Statement statement = connection.createStatement();
                PreparedStatement receipt = connection.prepareStatement("INSERT INTO receipts VALUES (?, ?)")) {
            ResultSet changes = statement.executeQuery(
                    "FETCH " + most + " FROM SUBSCRIPTION billing WITH (timeout = '1s')");
            long lastOffset = -1;
            while (changes.next()) {
                long payment = changes.getLong("id");
                BigDecimal amount = changes.getBigDecimal("amount");
                receipt.setLong(1, payment);
                receipt.setBigDecimal(2, amount);
                receipt.addBatch();
                handled.add("payment " + payment + ": " + amount);
                lastOffset = changes.getLong("stream_offset");
            }
            if (!handled.isEmpty()) {
                receipt.executeBatch();
                statement.execute("ACK SUBSCRIPTION billing " + lastOffset);
            }
        }
        connection.commit();
        handled.forEach(System.out::println);
        return handled.size();
    }
}
