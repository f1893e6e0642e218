//! quinn's settings. TLS uses raw public keys (RFC 7250), so there are no dates for a clock to fail.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ClientConfig, Connection, ServerConfig, TransportConfig, VarInt};
use ring::signature::{ED25519, UnparsedPublicKey};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::sign::any_eddsa_type;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::Identity;
use crate::wire::PublicKey;

/// After this much silence, the other side is gone.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// What DER puts before an Ed25519 public key, and before a private one (RFC 8410).
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const PRIVATE_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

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

#[expect(
    deprecated,
    reason = "for want of post-quantum key exchange; aws-lc would not fit the agent"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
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

fn certified(identity: &Identity) -> Result<Arc<CertifiedKey>> {
    let signer = any_eddsa_type(&[PRIVATE_PREFIX, &identity.seed].concat().into())?;
    let public = CertificateDer::from([PUBLIC_PREFIX, &identity.key.0].concat());
    Ok(Arc::new(CertifiedKey::new(vec![public], signer)))
}

fn key_in(der: &CertificateDer) -> Option<PublicKey> {
    Some(PublicKey(der.strip_prefix(PUBLIC_PREFIX)?.try_into().ok()?))
}

/// The key that the other side proved it holds.
pub fn peer_key(connection: &Connection) -> Option<PublicKey> {
    key_in(connection.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?.first()?)
}

struct Pinned<F>(F);

impl<F> fmt::Debug for Pinned<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pinned")
    }
}

impl<F: Fn(PublicKey) -> bool> Pinned<F> {
    /// A refusal reaches the other side as the alert `access_denied`.
    fn admit(&self, der: &CertificateDer) -> Result<(), Error> {
        let refused = CertificateError::ApplicationVerificationFailure.into();
        key_in(der).is_some_and(&self.0).then_some(()).ok_or(refused)
    }
}

/// The methods that the two verifier traits have in common.
macro_rules! raw_ed25519 {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            der: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = key_in(der).ok_or(CertificateError::BadEncoding)?;
            UnparsedPublicKey::new(&ED25519, key.0)
                .verify(message, signed.signature())
                .map_err(|_| CertificateError::BadSignature)?;
            Ok(HandshakeSignatureValid::assertion())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl<F: Fn(PublicKey) -> bool + Send + Sync> ServerCertVerifier for Pinned<F> {
    raw_ed25519!();

    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.admit(der).map(|()| ServerCertVerified::assertion())
    }
}

impl<F: Fn(PublicKey) -> bool + Send + Sync> ClientCertVerifier for Pinned<F> {
    raw_ed25519!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.admit(der).map(|()| ClientCertVerified::assertion())
    }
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
