//! TLS, from clients and to publishers.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::access::give_certificate;
use crate::harness::{Port, Server, eventually, output_of};

fn secure_server(flags: &[&str]) -> Server {
    let mut server = Server::prepare(flags, &[("FRESHET_PASSWORD", "damson")]);
    give_certificate(&mut server);
    server.launch();
    server
}

fn gets_in(server: &Server, options: &str) -> bool {
    output_of(server.client("psql").env("PGPASSWORD", "damson").args(["-X", "-c", "SELECT 1", options])).0.success()
}

#[test]
fn off_loopback_no_password_is_taken_in_clear_and_a_certificate_is_insisted_on() {
    crate::clients::in_namespaces("off_loopback.py", &[]);
}

#[test]
fn sighup_reloads_the_certificate_and_keeps_it_if_the_new_one_is_bad() {
    let mut server = secure_server(&[]);
    std::fs::copy(server.path("cert.pem"), server.path("old.pem")).unwrap();
    give_certificate(&mut server);
    std::fs::copy(server.path("cert.pem"), server.path("new.pem")).unwrap();
    let shows =
        |name: &str| gets_in(&server, &format!("sslmode=verify-full sslrootcert={}", server.path(name).display()));
    assert!(shows("old.pem") && !shows("new.pem"));
    server.signal(libc::SIGHUP);
    eventually("the new certificate is shown", || shows("new.pem"));
    std::fs::write(server.path("cert.pem"), "half a file").unwrap();
    server.signal(libc::SIGHUP);
    eventually("the failure is logged", || server.log().contains("kept the certificate"));
    assert!(shows("new.pem"));
}

#[test]
fn a_subscriber_can_verify_its_publisher() {
    let (publisher, stranger, subscriber) = (secure_server(&[]), secure_server(&[]), Server::start());
    publisher.connect().run("CREATE STREAM s (n int)");
    let mut db = subscriber.connect();
    db.run("CREATE TABLE t (n int)");
    let create = |name: &str, options: &str, trusted: &Server| {
        let (port, root) = (publisher.port(), trusted.path("cert.pem"));
        let connection = format!("port={port} user=postgres password=damson sslrootcert={} {options}", root.display());
        format!("CREATE SUBSCRIPTION {name} CONNECTION '{connection}' INTO t AS SELECT n FROM s EMIT CHANGES")
    };
    db.fails(&create("a", "host=127.0.0.1 sslmode=verify-full", &stranger), "08006");
    db.fails(&create("a", "hostaddr=127.0.0.1 host=elsewhere sslmode=verify-full", &publisher), "08006");
    db.run(&create("a", "hostaddr=127.0.0.1 host=elsewhere sslmode=verify-ca", &publisher));
    db.run(&create("b", "hostaddr=127.0.0.1 sslmode=verify-full channel_binding=require", &publisher));
    publisher.connect().run("INSERT INTO s VALUES (1)");
    db.wait_for("TABLE t", &["1", "1"]);
}

#[test]
fn a_subscriber_gives_its_password_only_by_scram() {
    let subscriber = Server::start();
    subscriber.connect().run("CREATE TABLE t (n int)");
    for request in [&b"R\0\0\0\x08\0\0\0\x03"[..], b"R\0\0\0\x0c\0\0\0\x05salt"] {
        let port = Port::reserve();
        let (listener, mut db) = (TcpListener::bind(("127.0.0.1", port.number)).unwrap(), subscriber.connect());
        let connection = format!("host=127.0.0.1 port={} user=u password=hunter2 sslmode=disable", port.number);
        db.send(&format!("CREATE SUBSCRIPTION s CONNECTION '{connection}' INTO t AS SELECT n FROM s EMIT CHANGES"));
        let (mut socket, mut answer) = (listener.accept().unwrap().0, Vec::new());
        assert!(socket.read(&mut [0; 1000]).unwrap() > 0);
        socket.write_all(request).unwrap();
        assert!(db.ends_with("08006").message.contains("only SCRAM"));
        socket.read_to_end(&mut answer).unwrap();
        assert_eq!(answer, b"");
    }
}
