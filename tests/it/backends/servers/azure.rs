//! What makes Azurite look like a cloud: a proxy that leads its host name to it, and a stand-in
//! for the metadata, sign-in and resource manager services.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::{
    AZURITE, RUNTIME, client,
    web::{Asked, Reply, Web, reply_json},
};

pub const ACCOUNT_KEY: &str = "dGVzdGtleQ==";
/// A client secret or an assertion that signs in.
pub const GOOD_PROOF: &str = "good-proof";

/// Its URL. Refuses all but `*.blob.azure.test`. Azurite has a container `states` by then.
pub static PROXY: LazyLock<String> = LazyLock::new(|| {
    let port = AZURITE.port;
    let create = client().put(format!("https://127.0.0.1:{port}/tfc/states?restype=container"));
    let create = create.bearer_auth(storage_token()).header("x-ms-version", "2021-12-02").header("content-length", "0");
    RUNTIME.block_on(async { create.send().await }).unwrap().error_for_status().unwrap();
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(tunnel(stream, port));
        }
    });
    url
});

async fn tunnel(stream: TcpStream, port: u16) -> std::io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).await? > 2 {}
    if !head.starts_with("CONNECT tfc.blob.azure.test:443 ") {
        return stream.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await;
    }
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut stream, &mut TcpStream::connect(("127.0.0.1", port)).await?).await.map(drop)
}

/// Azurite checks a token's claims and not its signature.
pub fn storage_token() -> String {
    let now = jiff::Timestamp::now().as_second();
    let claims = json!({
        "aud": "https://storage.azure.com", "iss": "https://sts.windows.net/tenant/",
        "iat": now - 60, "nbf": now - 60, "exp": now + 3600,
    });
    [json!({"alg": "RS256", "typ": "JWT"}), claims, json!("")]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".")
}

pub fn serve_cloud() -> Web {
    Web::serve_tls(answer)
}

fn answer(asked: &Asked) -> Reply {
    const KEYS: &str =
        "/subscriptions/sub/resourceGroups/group/providers/Microsoft.Storage/storageAccounts/tfc/listKeys";
    let own = format!("https://{}", asked.header("host"));
    let issue = |resource: &str| {
        let token = if resource.starts_with("https://storage.azure.com") { storage_token() } else { "manager".into() };
        reply_json(200, json!({"access_token": token, "expires_in": 3600, "token_type": "Bearer"}))
    };
    match asked.path().as_str() {
        "/metadata/endpoints" => reply_json(
            200,
            json!({
                "name": "test", "resourceManager": own, "microsoftGraphResourceId": own, "suffixes": {"storage": "azure.test"},
                "authentication": {"loginEndpoint": own, "audiences": [own], "tenant": "common", "identityProvider": "AAD"},
            }),
        ),
        "/tenant/oauth2/v2.0/token" if asked.form().values().any(|value| value == GOOD_PROOF) => {
            issue(&asked.form()["scope"])
        }
        "/identity" if asked.header("metadata") == "true" => issue(&asked.query("resource").unwrap()),
        "/assertion" if asked.header("authorization") == "Bearer job" => reply_json(200, json!({"value": GOOD_PROOF})),
        KEYS if asked.header("authorization") == "Bearer manager" => {
            reply_json(200, json!({"keys": [{"value": ACCOUNT_KEY}]}))
        }
        _ => reply_json(401, json!({"error": "invalid_client", "error_description": "AADSTS7000215: Invalid secret."})),
    }
}
