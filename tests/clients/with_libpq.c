/* libpq, in its pipeline and single-row modes. The server is named by the PG* variables. */
#include <libpq-fe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static PGconn *db;

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "line %d: %s\n%s", __LINE__, #condition, PQerrorMessage(db)); \
            exit(1); \
        } \
    } while (0)

static int is(PGresult *result, ExecStatusType status) { return result && PQresultStatus(result) == status; }

static int holds(PGresult *result, const char *value) {
    return PQntuples(result) == 1 && strcmp(PQgetvalue(result, 0, 0), value) == 0;
}

static void send_insert(const char *id) { CHECK(PQsendQueryPrepared(db, "sell", 1, &id, NULL, NULL, 0)); }

/* Each statement of a pipeline gives its result, and then NULL. */
static int next_is(ExecStatusType status) { return is(PQgetResult(db), status) && !PQgetResult(db); }

static void pipeline(void) {
    CHECK(PQenterPipelineMode(db));
    send_insert("1");
    send_insert("2");
    CHECK(PQpipelineSync(db));
    /* What lies between two syncs is one transaction: the error undoes 3 and skips 4. */
    send_insert("3");
    send_insert("1");
    send_insert("4");
    CHECK(PQpipelineSync(db));
    CHECK(next_is(PGRES_COMMAND_OK) && next_is(PGRES_COMMAND_OK) && is(PQgetResult(db), PGRES_PIPELINE_SYNC));
    CHECK(next_is(PGRES_COMMAND_OK) && next_is(PGRES_FATAL_ERROR) && next_is(PGRES_PIPELINE_ABORTED));
    CHECK(is(PQgetResult(db), PGRES_PIPELINE_SYNC) && PQexitPipelineMode(db));
    CHECK(holds(PQexec(db, "SELECT sum(id) FROM sales"), "3"));
}

static void push_query(void) {
    const char *least = "2";
    char error[256];
    CHECK(PQsendQueryParams(db, "SELECT id FROM sales WHERE id >= $1 EMIT CHANGES", 1, NULL, &least, NULL, NULL, 0));
    CHECK(PQsetSingleRowMode(db) && holds(PQgetResult(db), "2"));
    CHECK(is(PQexec(PQconnectdb(""), "INSERT INTO sales VALUES (5)"), PGRES_COMMAND_OK));
    CHECK(holds(PQgetResult(db), "5"));
    CHECK(PQcancel(PQgetCancel(db), error, sizeof error));
    PGresult *end = PQgetResult(db);
    CHECK(is(end, PGRES_FATAL_ERROR) && strcmp(PQresultErrorField(end, PG_DIAG_SQLSTATE), "57014") == 0);
    CHECK(!PQgetResult(db) && holds(PQexec(db, "SELECT count(*) FROM sales"), "3"));
}

int main(void) {
    db = PQconnectdb("");
    CHECK(PQstatus(db) == CONNECTION_OK && PQserverVersion(db) / 10000 == 15);
    CHECK(is(PQexec(db, "CREATE STREAM sales (id bigint PRIMARY KEY)"), PGRES_COMMAND_OK));
    CHECK(is(PQprepare(db, "sell", "INSERT INTO sales VALUES ($1)", 0, NULL), PGRES_COMMAND_OK));
    PGresult *description = PQdescribePrepared(db, "sell");
    CHECK(PQnparams(description) == 1 && PQparamtype(description, 0) == 20 && PQnfields(description) == 0);
    pipeline();
    push_query();
    return 0;
}
