//! The HTTP API, through a client that shows the very bytes.

mod access;
mod events;
mod requests;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::harness::{PATIENCE, Port, Server};

pub struct Web {
    pub server: Server,
    pub port: Port,
}

pub struct Answer {
    pub status: u16,
    head: String,
    body: BufReader<TcpStream>,
}

impl Web {
    /// With the stream `e (n int, note text)`.
    pub fn start() -> Self {
        Self::of(Server::prepare(&[], &[]))
    }

    pub fn of(mut server: Server) -> Self {
        let port = Port::reserve();
        server.flags.extend(["--web-port".to_owned(), port.number.to_string()]);
        server.launch();
        server.connect().run("CREATE STREAM e (n int, note text DEFAULT 'none')");
        Self { server, port }
    }

    /// It speaks HTTP/1.0, in which an answer ends with its connection.
    pub fn request(&self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Answer {
        let (mut socket, body) = (TcpStream::connect(("127.0.0.1", self.port.number)).unwrap(), body.as_ref());
        let usual = [
            "Host: localhost".to_owned(),
            "Content-Type: application/json".to_owned(),
            format!("Content-Length: {}", body.len()),
        ];
        let is_given =
            |usual: &&String| headers.iter().any(|header| header.split(':').next() == usual.split(':').next());
        let headers: Vec<_> =
            usual.iter().filter(|usual| !is_given(usual)).map(String::as_str).chain(headers.iter().copied()).collect();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
            .write_all(&[format!("{line} HTTP/1.0\r\n{}\r\n\r\n", headers.join("\r\n")).as_bytes(), body].concat())
            .unwrap();
        let (mut body, mut head) = (BufReader::new(socket), String::new());
        while body.read_line(&mut head).unwrap() > 2 {}
        Answer { status: head[9..12].parse().unwrap(), head, body }
    }

    pub fn sql(&self, request: Value) -> Answer {
        self.request("POST /v1/sql", &[], request.to_string())
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn json(mut self, status: u16) -> Value {
        let mut text = String::new();
        assert_eq!(self.header("content-type"), Some("application/json"));
        self.body.read_to_string(&mut text).unwrap();
        assert_eq!(self.status, status, "{text}");
        serde_json::from_str(&text).unwrap()
    }

    /// Gives the message.
    #[track_caller]
    pub fn fails(self, status: u16, code: &str) -> String {
        let error = self.json(status)["error"].take();
        assert_eq!(error["code"], code, "{error}");
        format!("{} {}", error["message"], error["hint"])
    }

    /// The next event's id or else its name, and its data.
    pub fn event(&mut self) -> (String, Value) {
        let mut label = String::new();
        loop {
            let mut line = String::new();
            assert!(self.body.read_line(&mut line).unwrap() > 0, "the events have ended");
            match line.trim_end().split_once(": ") {
                Some(("data", data)) => return (label, serde_json::from_str(data).unwrap()),
                Some((_, value)) => label = value.to_owned(),
                None => {}
            }
        }
    }
}
