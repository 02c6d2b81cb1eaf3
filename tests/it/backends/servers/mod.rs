//! Servers on loopback. Each starts when a test first needs it and ends with the test process.

pub mod azure;
pub mod gcs;
pub mod http;
pub mod relay;
pub mod web;

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use tokio::runtime::Runtime;

/// One for all tests, since backends share connections across the process.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub static SEAWEEDFS: LazyLock<Server> = LazyLock::new(|| Server::start("seaweedfs"));
pub static MOTO: LazyLock<Server> = LazyLock::new(|| Server::start("moto"));
pub static AZURITE: LazyLock<Server> = LazyLock::new(|| Server::start("azurite"));
pub static POSTGRES: LazyLock<Server> = LazyLock::new(|| Server::start("postgres"));

/// Serves every TLS server here. It is its own authority, as `openssl req -x509` would make it.
pub static CERTIFICATE: LazyLock<Certificate> = LazyLock::new(|| {
    let mut parameters = rcgen::CertificateParams::new(["*.blob.azure.test".into(), "127.0.0.1".into()]).unwrap();
    parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let key = rcgen::KeyPair::generate().unwrap();
    let pem = parameters.self_signed(&key).unwrap().pem();
    let path = format!("{}/certificate-{}.pem", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    std::fs::write(&path, &pem).unwrap();
    Certificate { pem, key: key.serialize_pem(), path }
});

/// A port that nothing listens on, and that no other program can take: it is bound and never opened.
pub static CLOSED_PORT: LazyLock<u16> = LazyLock::new(|| {
    let socket = Box::leak(Box::new(tokio::net::TcpSocket::new_v4().unwrap()));
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket.local_addr().unwrap().port()
});

pub struct Certificate {
    pub pem: String,
    pub key: String,
    pub path: String,
}

pub struct Server {
    pub port: u16,
    /// Holds the pipe whose closing stops the server.
    _script: Child,
}

impl Server {
    #[allow(clippy::zombie_processes, reason = "it outlives every test")]
    fn start(name: &str) -> Self {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/server"))
            .arg(name)
            .envs([("SERVER_CERTIFICATE", &CERTIFICATE.pem), ("SERVER_KEY", &CERTIFICATE.key)])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(script.stdout.take().unwrap()).read_line(&mut line).unwrap();
        Self { port: line.trim().parse().unwrap_or_else(|_| panic!("{name} did not start")), _script: script }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

/// For setting up our own servers.
pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap()
}
