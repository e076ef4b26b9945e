import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;

/**
 * Calls a handler for each payment as it happens, and goes on from there after a restart of either end.
 *
 * <p>usage: java -cp /usr/share/java/postgresql.jar EventConsumer.java [URL [COUNT]]
 *
 * <p>It runs for ever, or until it has handled COUNT payments. Run ../consumers.sql first. A crash between the handler
 * and the acknowledgement repeats that one payment; PollingConsumer shows how to avoid it.
 */
public class EventConsumer {
    private static void onPayment(long payment, BigDecimal amount) {
        System.out.println("payment " + payment + ": " + amount);
    }

    public static void main(String[] args) throws SQLException, InterruptedException {
        String url = args.length > 0 ? args[0] : "jdbc:postgresql://127.0.0.1:5477/postgres?user=postgres";
        long left = args.length > 1 ? Long.parseLong(args[1]) : Long.MAX_VALUE;
        DriverManager.getDriver(url); // A missing driver fails here, instead of looking like a server that is down.
        while (left > 0) {
            // SUBSCRIBE never ends, so the acknowledgements need a second connection.
            try (Connection reader = DriverManager.getConnection(url);
                    Connection writer = DriverManager.getConnection(url)) {
                // Without these two settings the driver would wait for the last row before it gave the first.
                reader.setAutoCommit(false);
                Statement subscribe = reader.createStatement();
                subscribe.setFetchSize(100);

                Statement acknowledge = writer.createStatement();
                ResultSet changes = subscribe.executeQuery("SUBSCRIBE notifier");
                while (left > 0 && changes.next()) {
                    onPayment(changes.getLong("id"), changes.getBigDecimal("amount"));
                    acknowledge.execute("ACK SUBSCRIPTION notifier " + changes.getLong("stream_offset"));
                    left--;
                }
            } catch (SQLException error) {
                // Class 08 is a lost connection, and 57P a server that is stopping or starting.
                if (!String.valueOf(error.getSQLState()).matches("08.*|57P.*")) {
                    throw error;
                }
                System.err.println("trying again: " + error.getMessage());
                Thread.sleep(1000);
            }
        }
    }
}
