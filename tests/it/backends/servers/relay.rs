//! Stands before a server, to watch its requests and spoil some of them.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use super::{
    RUNTIME, client,
    web::{Asked, Reply, Web, reply},
};

#[derive(Clone, Copy)]
pub enum Fault {
    /// The server never sees the request.
    Refuse(u16),
    /// The server carries it out, and the connection drops.
    LoseReply,
    Delay(Duration),
}

/// Keeps the `Host` header, so signatures stay valid.
pub fn relay(target: &str, fault: impl Fn(&Asked) -> Option<Fault> + Send + Sync + 'static) -> Web {
    let (target, client) = (target.to_owned(), client());
    Web::serve(move |asked| {
        let forward = || RUNTIME.block_on(forward(&client, &target, asked));
        match fault(asked) {
            None => forward(),
            Some(Fault::Refuse(status)) => reply(status, ""),
            Some(Fault::LoseReply) => forward().and(None),
            Some(Fault::Delay(delay)) => {
                std::thread::sleep(delay);
                forward()
            }
        }
    })
}

async fn forward(client: &reqwest::Client, target: &str, asked: &Asked) -> Reply {
    let request = client.request(asked.method.parse().unwrap(), format!("{target}{}", asked.uri));
    let response = request.headers(asked.headers.clone()).body(asked.body.clone()).send().await.ok()?;
    let (status, headers) = (response.status(), response.headers().clone());
    let mut reply = reply(status.as_u16(), response.bytes().await.ok()?)?;
    *reply.headers_mut() = headers;
    Some(reply)
}

/// Spoils the first request that matches, and no other.
pub fn once(fault: Fault, matches: impl Fn(&Asked) -> bool) -> impl Fn(&Asked) -> Option<Fault> {
    let is_spent = AtomicBool::new(false);
    move |asked| (matches(asked) && !is_spent.swap(true, Ordering::SeqCst)).then_some(fault)
}
