//! Answers `show` with a provider's remembered schema, cut down to the types in use.
//!
//! `show` starts every provider only to ask for its schema, which for a large one takes seconds. We
//! ask once per package, and from then on stand in for it through `TF_REATTACH_PROVIDERS`.

use std::{collections::BTreeSet, fs, path::Path, sync::Arc};

use anyhow::{Context, bail};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, Request, Response};
use serde_json::{Value, json};
use tokio::{
    net::{UnixListener, UnixStream},
    task::JoinSet,
};

use super::Package;
use crate::{
    private,
    tool::{Env, Invocation},
};

/// What a provider expects of whoever starts it. Public, and no secret.
const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const UNIMPLEMENTED: &str = "12";

#[derive(Clone, Copy)]
enum Call {
    Schema,
    Identities,
}

impl Call {
    const ALL: [Self; 2] = [Self::Schema, Self::Identities];

    fn path(self, protocol: u8) -> String {
        let method = match self {
            Self::Schema if protocol == 5 => "GetSchema",
            Self::Schema => "GetProviderSchema",
            Self::Identities => "GetResourceIdentitySchemas",
        };
        format!("/tfplugin{protocol}.Provider/{method}")
    }

    /// The fields of its answer that are maps by type name.
    fn maps(self) -> &'static [u64] {
        match self {
            Self::Schema => &[2, 3],
            Self::Identities => &[1],
        }
    }
}

/// A provider's answers, in protobuf. An empty one stands for a call that it does not implement.
pub struct Schemas {
    protocol: u8,
    answers: [Bytes; 2],
}

impl Schemas {
    /// From beside the package, or else from the provider itself.
    pub async fn of(package: &Package, env: &Env) -> anyhow::Result<Self> {
        let file = package.home.join("schemas");
        if let Some(schemas) = fs::read(&file).ok().and_then(|bytes| Self::decode(bytes.into())) {
            return Ok(schemas);
        }
        let schemas = Self::ask(package, env).await?;
        let length = (schemas.answers[0].len() as u64).to_le_bytes();
        private::write_durably(
            &file,
            [&[schemas.protocol][..], &length, &schemas.answers[0], &schemas.answers[1]].concat(),
        )?;
        Ok(schemas)
    }

    fn decode(mut bytes: Bytes) -> Option<Self> {
        let (protocol, length) = (bytes.try_get_u8().ok()?, usize::try_from(bytes.try_get_u64_le().ok()?).ok()?);
        (length <= bytes.len()).then(|| Self { protocol, answers: [bytes.split_to(length), bytes] })
    }

    async fn ask(package: &Package, env: &Env) -> anyhow::Result<Self> {
        let sockets = tempfile::tempdir()?;
        let provider = Invocation::new(&package.executable, &package.home, env)
            .env("TF_PLUGIN_MAGIC_COOKIE", COOKIE)
            .env("PLUGIN_PROTOCOL_VERSIONS", "5,6")
            .env("PLUGIN_UNIX_SOCKET_DIR", sockets.path());
        let (_running, greeting) = provider.greeting().await?;
        let [_, protocol, "unix", socket, "grpc", ..] = greeting.split('|').collect::<Vec<_>>()[..] else {
            bail!("the provider's greeting is unfamiliar");
        };
        let protocol = protocol.parse()?;
        let mut settings = h2::client::Builder::new();
        settings.initial_window_size(1 << 30).initial_connection_window_size(1 << 30);
        let (client, connection) = settings.handshake(UnixStream::connect(socket).await?).await?;
        let _connection = JoinSet::from_iter([connection]);
        let mut answers = <[Bytes; 2]>::default();
        for (call, answer) in Call::ALL.into_iter().zip(&mut answers) {
            let request = Request::post(format!("http://provider{}", call.path(protocol)));
            let request = request.header("content-type", "application/grpc").header("te", "trailers").body(())?;
            let (response, mut sending) = client.clone().ready().await?.send_request(request, false)?;
            sending.send_data(frame(&[]), true)?;
            let (mut body, mut framed) = (response.await?.into_body(), BytesMut::new());
            while let Some(chunk) = body.data().await {
                framed.put(chunk?);
            }
            *answer = unframe(framed.freeze()).unwrap_or_default();
        }
        anyhow::ensure!(!answers[0].is_empty(), "the provider gave no schema");
        Ok(Self { protocol, answers })
    }

    /// Serves until the set is dropped, and answers with the provider's entry in `TF_REATTACH_PROVIDERS`.
    pub fn serve(&self, types: &BTreeSet<String>, socket: &Path, tasks: &mut JoinSet<()>) -> anyhow::Result<Value> {
        let mut answers = Vec::new();
        for (call, answer) in Call::ALL.into_iter().zip(&self.answers).filter(|(_, answer)| !answer.is_empty()) {
            answers.push((
                call.path(self.protocol),
                frame(&trim(answer, call.maps(), types).context("the schema is damaged")?),
            ));
        }
        let (listener, answers) = (UnixListener::bind(socket)?, Arc::new(answers));
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(answer(stream, answers.clone()));
            }
        });
        // `Test` tells the binary that the process is not its to end.
        let address = json!({"Network": "unix", "String": socket});
        Ok(
            json!({"Protocol": "grpc", "ProtocolVersion": self.protocol, "Pid": std::process::id(), "Test": true, "Addr": address}),
        )
    }
}

async fn answer(stream: UnixStream, answers: Arc<Vec<(String, Bytes)>>) -> anyhow::Result<()> {
    let mut connection = h2::server::handshake(stream).await?;
    // Dropping a request that is still arriving would reset its stream.
    let mut requests = Vec::new();
    while let Some((request, mut respond)) = connection.accept().await.transpose()? {
        let found = answers.iter().find(|(path, _)| path == request.uri().path());
        let mut sending =
            respond.send_response(Response::builder().header("content-type", "application/grpc").body(())?, false)?;
        if let Some((_, message)) = found {
            sending.send_data(message.clone(), false)?;
        }
        let status = HeaderValue::from_static(if found.is_some() { "0" } else { UNIMPLEMENTED });
        sending.send_trailers(HeaderMap::from_iter([("grpc-status".parse()?, status)]))?;
        requests.push(request);
    }
    Ok(())
}

/// gRPC's envelope: not compressed, and the length.
fn frame(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

fn unframe(mut framed: Bytes) -> Option<Bytes> {
    (framed.try_get_u8().ok()? == 0 && framed.try_get_u32().ok()? as usize == framed.len()).then_some(framed)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// The next field's number and content. Every field of these messages has a length.
fn field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let tag = varint(bytes).filter(|tag| tag & 7 == 2)?;
    let length = usize::try_from(varint(bytes)?).ok()?;
    Some((tag >> 3, bytes.split_off(..length)?))
}

/// The message without the entries of `maps` whose key is not among `types`.
fn trim(mut message: &[u8], maps: &[u64], types: &BTreeSet<String>) -> Option<Vec<u8>> {
    let mut kept = Vec::new();
    while !message.is_empty() {
        let before = message;
        let (number, mut content) = field(&mut message)?;
        let is_unused =
            |(number, key): (u64, &[u8])| number == 1 && str::from_utf8(key).is_ok_and(|key| !types.contains(key));
        if !(maps.contains(&number) && is_unused(field(&mut content)?)) {
            kept.extend(&before[..before.len() - message.len()]);
        }
    }
    Some(kept)
}
