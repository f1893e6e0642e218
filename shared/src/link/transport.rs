//! quinn's settings.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ClientConfig, ServerConfig, TransportConfig, VarInt};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};

use super::Identity;
pub use super::tls::peer_key;
use super::tls::{Pinned, certified, provider};
use crate::wire::PublicKey;

/// After this much silence, the other side is gone.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

pub fn server(
    identity: &Identity,
    alpn: &[u8],
    admits: impl Fn(PublicKey) -> bool + Send + Sync + 'static,
) -> Result<ServerConfig> {
    let key = AlwaysResolvesServerRawPublicKeys::new(certified(identity)?);
    let mut tls = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(Pinned(admits)))
        .with_cert_resolver(Arc::new(key));
    tls.alpn_protocols = vec![alpn.into()];
    // A resumed session would skip the pins.
    tls.session_storage = Arc::new(NoServerSessionStorage {});
    tls.send_tls13_tickets = 0;

    let mut config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    let mut limits = limits()?;
    limits.max_concurrent_bidi_streams(VarInt::from_u32(4));
    config
        .transport_config(limits.into())
        .max_incoming(256)
        .incoming_buffer_size(4 << 10)
        .incoming_buffer_size_total(256 << 10);
    Ok(config)
}

pub fn client(
    identity: &Identity,
    alpn: &[u8],
    admits: impl Fn(PublicKey) -> bool + Send + Sync + 'static,
) -> Result<ClientConfig> {
    let key = AlwaysResolvesClientRawPublicKeys::new(certified(identity)?);
    let mut tls = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned(admits)))
        .with_client_cert_resolver(Arc::new(key));
    tls.alpn_protocols = vec![alpn.into()];
    tls.resumption = Resumption::disabled();
    tls.enable_sni = false;

    let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    let mut limits = limits()?;
    limits.keep_alive_interval(Some(Duration::from_secs(1)));
    config.transport_config(limits.into());
    Ok(config)
}

/// These bound what any peer can make the other side hold.
fn limits() -> Result<TransportConfig> {
    let mut limits = TransportConfig::default();
    limits
        .max_idle_timeout(Some(IDLE_TIMEOUT.try_into()?))
        // The default is for the internet, and makes each lost handshake packet cost a second.
        .initial_rtt(Duration::from_millis(20))
        .max_concurrent_bidi_streams(VarInt::from_u32(0))
        .max_concurrent_uni_streams(VarInt::from_u32(0))
        .datagram_receive_buffer_size(None)
        .crypto_buffer_size(4 << 10)
        .stream_receive_window(VarInt::from_u32(32 << 10))
        .receive_window(VarInt::from_u32(64 << 10))
        .send_window(64 << 10)
        .mtu_discovery_config(None);
    Ok(limits)
}

#[cfg(test)]
mod tests {
    use quinn::Endpoint;

    use super::*;

    /// Whether both sides finish a handshake in which any key is admitted.
    async fn handshake(serving: &Identity, calling: &Identity) -> bool {
        let loopback = "127.0.0.1:0".parse().unwrap();
        let agent = Endpoint::server(server(serving, b"t", |_| true).unwrap(), loopback).unwrap();
        let config = client(calling, b"t", |_| true).unwrap();
        let controller = Endpoint::client(loopback).unwrap();
        let call = controller.connect_with(config, agent.local_addr().unwrap(), "a").unwrap();
        let (accepted, called) = tokio::join!(async { agent.accept().await.unwrap().await }, call);
        accepted.is_ok() && called.is_ok()
    }

    #[tokio::test]
    async fn a_public_key_is_no_use_without_its_private_key() {
        let [one, other] = [(); 2].map(|()| Identity::generate().unwrap());
        let impostor = Identity { seed: other.seed, key: one.key };
        assert!(handshake(&one, &other).await);
        assert!(!handshake(&impostor, &other).await);
        assert!(!handshake(&other, &impostor).await);
    }
}
