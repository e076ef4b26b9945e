// FindPrimary URL: pgjdbc, with a list of hosts.

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;

public class FindPrimary {
    public static void main(String[] arguments) throws Exception {
        try (Connection primary = DriverManager.getConnection(arguments[0] + "&targetServerType=primary");
                Connection standby = DriverManager.getConnection(arguments[0] + "&targetServerType=secondary")) {
            primary.createStatement().execute("INSERT INTO e VALUES (2)");
            ResultSet role = standby.createStatement().executeQuery("SELECT pg_is_in_recovery()");
            if (!role.next() || !role.getBoolean(1)) {
                throw new AssertionError("not a standby");
            }
        }
    }
}
