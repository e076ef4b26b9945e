//! The demo as docker/compose.yaml shows it: scraped by a real Prometheus, and asked the dashboard's queries.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use crate::harness::{Login, Port, Server, cache_dir, eventually, output_of, repository, succeed};
use crate::monitoring::http_get;

fn tool(name: &str) -> Command {
    Command::new(cache_dir().join("test-prometheus/usr/bin").join(name))
}

struct Prometheus {
    process: Child,
    port: Port,
}

impl Prometheus {
    fn scraping(server: &Server, target: &Port) -> Self {
        let config = fs::read_to_string(repository().join("docker/prometheus.yml")).unwrap();
        let config = config.replace("freshet:9477", &format!("127.0.0.1:{}", target.number)).replace("5s", "1s");
        fs::write(server.path("prometheus.yml"), config).unwrap();
        let (mut command, port) = (tool("prometheus"), Port::reserve());
        command.arg("--config.file").arg(server.path("prometheus.yml"));
        command.arg("--storage.tsdb.path").arg(server.path("prometheus"));
        command.arg(format!("--web.listen-address=127.0.0.1:{}", port.number));
        Self { process: command.stderr(Stdio::null()).spawn().expect("run tests/setup.sh"), port }
    }

    fn has_answer(&self, query: &str) -> bool {
        let url = format!("http://127.0.0.1:{}", self.port.number);
        let (status, text) = output_of(tool("promtool").args(["query", "instant", &url, query]));
        status.success() && text.contains("=>")
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn the_demo_feeds_every_panel_of_the_dashboard() {
    let port = Port::reserve();
    let mut server = Server::with(&["--demo", "--http-port", &port.number.to_string()]);
    server.crash_and_restart();
    let prometheus = Prometheus::scraping(&server, &port);
    server.push("TABLE demo_sales EMIT CHANGES").take(1);
    for _ in 0..2 {
        let script = repository().join("docker/grafana/user.sql");
        succeed(server.client("psql").args(["-X", "-v", "ON_ERROR_STOP=1", "-v", "password=it's", "-f"]).arg(script));
    }
    let mut grafana = server.login(Login { user: "grafana", ..Login::default() }).unwrap();
    grafana.fails("DELETE FROM demo_shops", "42501");
    let dashboard = fs::read_to_string(repository().join("docker/grafana/dashboard.json")).unwrap();
    let dashboard: serde_json::Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets: Vec<_> = panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten().collect();
    assert!(!targets.is_empty());
    for target in targets {
        if let Some(sql) = target["rawSql"].as_str() {
            let range = "window_end BETWEEN '2000-01-01T00:00:00Z' AND '3000-01-01T00:00:00Z'";
            assert!(!grafana.rows(&sql.replace("$__timeFilter(window_end)", range)).is_empty(), "{sql}");
        } else {
            let query = target["expr"].as_str().unwrap();
            eventually(&format!("Prometheus answers {query}"), || prometheus.has_answer(query));
        }
    }
}

#[test]
fn promtool_accepts_the_metrics_whatever_a_stream_is_called() {
    let port = Port::reserve();
    let server = Server::with(&["--http-port", &port.number.to_string()]);
    let name = "\"a \"\"b\"\" \\ \n} c\"";
    server.connect().run(&format!("CREATE STREAM {name} (n int); CREATE SUBSCRIPTION s AS TABLE {name} EMIT CHANGES"));
    let (response, page) = (http_get(&port, "/metrics"), server.path("metrics"));
    fs::write(&page, response.split_once("\r\n\r\n").unwrap().1).unwrap();
    let checked = tool("promtool").args(["check", "metrics"]).stdin(File::open(page).unwrap()).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
}
