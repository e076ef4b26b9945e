import java.math.BigDecimal;
import java.sql.*;
import java.time.OffsetDateTime;
import java.util.*;

/** pgjdbc. The argument is the server's URL. */
public class WithJdbc {
    public static void main(String[] args) throws Exception {
        try (Connection db = DriverManager.getConnection(args[0]);
                Connection writer = DriverManager.getConnection(args[0] + "&reWriteBatchedInserts=true")) {
            db.setAutoCommit(false);
            db.createStatement().execute("CREATE STREAM sales (id serial PRIMARY KEY, item varchar(20) NOT NULL,"
                    + " price numeric(8, 2) DEFAULT 0, at timestamptz); CREATE VIEW items AS SELECT item FROM sales");
            db.commit();
            statements(db, writer);
            metadata(db.getMetaData());
            pushQuery(db, writer);
        }
    }

    static void statements(Connection db, Connection writer) throws SQLException {
        OffsetDateTime at = OffsetDateTime.parse("2001-02-03T04:05:06.789Z");
        PreparedStatement insert = writer.prepareStatement("INSERT INTO sales (item, price, at) VALUES (?, ?, ?)");
        for (int n = 1; n <= 20; n++) {
            insert.setString(1, "item " + n);
            insert.setBigDecimal(2, BigDecimal.valueOf(n, 1));
            insert.setObject(3, at);
            insert.addBatch();
        }
        expect(20, insert.executeBatch().length);

        // After five uses the driver names the statement and asks for binary results.
        PreparedStatement select = db.prepareStatement("SELECT price, at FROM sales WHERE id = ? AND at <= ?");
        for (int n = 1; n <= 8; n++) {
            select.setLong(1, n);
            select.setTimestamp(2, Timestamp.from(at.toInstant()));
            ResultSet row = select.executeQuery();
            expect(true, row.next());
            expect(BigDecimal.valueOf(n * 10, 2), row.getBigDecimal(1));
            expect(at, row.getObject(2, OffsetDateTime.class));
        }
        ResultSetMetaData columns = db.createStatement().executeQuery("SELECT id, price FROM sales").getMetaData();
        expect("sales true 8", columns.getTableName(1) + " " + columns.isAutoIncrement(1) + " " + columns.getPrecision(2));

        Statement statement = db.createStatement();
        statement.executeUpdate("INSERT INTO sales (item) VALUES ('kept')", Statement.RETURN_GENERATED_KEYS);
        expect("21", text(statement.getGeneratedKeys(), "id"));
        Savepoint savepoint = db.setSavepoint();
        fails("23502", () -> statement.execute("INSERT INTO sales (item) VALUES (NULL)"));
        db.rollback(savepoint);
        db.commit();
        statement.setMaxRows(2);
        expect("21; 20", text(statement.executeQuery("SELECT id FROM sales ORDER BY id DESC"), "id"));
    }

    static void metadata(DatabaseMetaData meta) throws SQLException {
        expect(15, meta.getDatabaseMajorVersion());
        expect("postgres", text(meta.getCatalogs(), "TABLE_CAT"));
        expect("public", text(meta.getSchemas(null, "pub%"), "TABLE_SCHEM"));
        expect("sales TABLE; items VIEW",
                text(meta.getTables(null, "public", "%", new String[] {"TABLE", "VIEW"}), "TABLE_NAME", "TABLE_TYPE"));
        expect("id serial 10 NO; item varchar 20 NO; price numeric 8 YES; at timestamptz 35 YES",
                text(meta.getColumns(null, "public", "sales", "%"), "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE", "IS_NULLABLE"));
        expect("id sales_pkey", text(meta.getPrimaryKeys(null, "public", "sales"), "COLUMN_NAME", "PK_NAME"));
        expect("sales_pkey id", text(meta.getIndexInfo(null, "public", "sales", true, false), "INDEX_NAME", "COLUMN_NAME"));
        expect("id", text(meta.getBestRowIdentifier(null, "public", "sales", 0, false), "COLUMN_NAME"));
        expect("", text(meta.getImportedKeys(null, "public", "sales"), "FK_NAME"));
        expect("", text(meta.getProcedures(null, "public", "%"), "PROCEDURE_NAME"));
        expect("", text(meta.getFunctions(null, "public", "%"), "FUNCTION_NAME"));
        expect(true, text(meta.getTablePrivileges(null, "public", "sales"), "PRIVILEGE").contains("SELECT"));
        expect(true, text(meta.getTypeInfo(), "TYPE_NAME").contains("jsonb"));
        expect(63, meta.getMaxTableNameLength());
        expect(Connection.TRANSACTION_READ_COMMITTED, meta.getDefaultTransactionIsolation());
    }

    static void pushQuery(Connection db, Connection writer) throws SQLException {
        // With autocommit on the driver would gather rows for ever.
        fails("0A000", () -> writer.createStatement().executeQuery("SELECT id FROM sales EMIT CHANGES"));

        PreparedStatement push = db.prepareStatement("SELECT item FROM sales WHERE id > ? EMIT CHANGES");
        push.setInt(1, 20);
        push.setFetchSize(100);
        ResultSet rows = push.executeQuery();
        expect("kept", rows.next() ? rows.getString(1) : null);
        writer.createStatement().execute("INSERT INTO sales (item) VALUES ('live')");
        expect("live", rows.next() ? rows.getString(1) : null);
        rows.close();

        // The driver cancels when the timeout passes.
        push.setInt(1, 1000);
        push.setQueryTimeout(1);
        fails("57014", push::executeQuery);
        db.rollback();
        expect(true, db.isValid(60));
    }

    static String text(ResultSet rows, String... columns) throws SQLException {
        StringJoiner all = new StringJoiner("; ");
        while (rows.next()) {
            StringJoiner row = new StringJoiner(" ");
            for (String column : columns) {
                row.add(rows.getString(column));
            }
            all.add(row.toString());
        }
        return all.toString();
    }

    static void expect(Object expected, Object actual) {
        if (!expected.equals(actual)) {
            throw new AssertionError("expected " + expected + ", got " + actual);
        }
    }

    interface Action {
        void run() throws SQLException;
    }

    static void fails(String sqlState, Action action) throws SQLException {
        try {
            action.run();
        } catch (SQLException error) {
            if (sqlState.equals(error.getSQLState())) {
                return;
            }
            throw error;
        }
        throw new AssertionError("expected " + sqlState);
    }
}
