use std::{net::SocketAddr, sync::Arc};

use machinist::{cluster::Resource, sim::until};
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::infrastructure;
use crate::support::*;

async fn until_signed_by(rig: &Rig, key: &str) {
    let signed =
        async || rig.ec2.model().requests.get("DescribeInstances").is_some_and(|call| call["AccessKey"] == key);
    until(&format!("EC2 is called with {key}"), 90, signed).await;
}

fn sandbox_url(rig: &Rig) -> String {
    rig.home.env.iter().find(|(name, _)| *name == "AWS_ENDPOINT_URL").unwrap().1.clone()
}

#[actix::test]
async fn a_secret_rotates_to_a_web_identity_with_no_restart() {
    let rig = Rig::start().await;
    let _daemon = rig.home.spawn(&["run"]);
    rig.fleet("workers", 1).await;
    until_signed_by(&rig, "AKIASANDBOX").await;

    let token = rig.home.path("token");
    let file =
        format!("\u{feff}[default]\r\nrole_arn = arn:machines\r\nweb_identity_token_file = {}\r\n", token.display());
    rig.patch(&Resource::SECRETS, "aws-cloud-credentials", json!({"stringData": {"credentials": file}})).await;
    until("the missing token is named", 90, async || rig.home.run(&["status"]).contains("token was not exchanged"))
        .await;
    std::fs::write(token, "projected-token\n").unwrap();
    until_signed_by(&rig, "ASIAWEBIDENTITY").await;
    let exchange = rig.ec2.model().requests["AssumeRoleWithWebIdentity"].clone();
    assert_eq!([&exchange["RoleArn"], &exchange["WebIdentityToken"]], ["arn:machines", "projected-token"]);
}

#[actix::test]
async fn with_its_own_role_machinist_reads_no_credentials_secret() {
    let mut rig = Rig::start().await;
    std::fs::write(rig.home.path("token"), "own-token").unwrap();
    let sts = sandbox_url(&rig);
    rig.home.env.extend([
        ("MACHINIST_AWS__OWN_CREDENTIALS", "true".into()),
        ("AWS_ROLE_ARN", "arn:own".into()),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", rig.home.path("token").display().to_string()),
        ("AWS_ENDPOINT_URL_STS", sts),
        // Nothing here is HTTPS but the API server, so a call that missed the sandbox would end at this closed port.
        ("HTTPS_PROXY", "http://127.0.0.1:9".into()),
        ("NO_PROXY", "127.0.0.1".into()),
    ]);
    rig.delete(&Resource::SECRETS, "aws-cloud-credentials").await;
    let mut command = rig.home.command(&["run"]);
    let command = command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    let _daemon = Process::spawn(command, rig.home.path("run.log"));
    rig.fleet("workers", 1).await;
    until_signed_by(&rig, "ASIAWEBIDENTITY").await;
    assert_eq!(rig.ec2.model().requests["AssumeRoleWithWebIdentity"]["RoleArn"], "arn:own");
}

/// A proxy that ends every tunnel itself, as `localhost`, and passes the requests to `upstream`. Returns its certificate.
async fn inspecting_proxy(upstream: SocketAddr) -> (SocketAddr, String) {
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let key = PrivateKeyDer::try_from(issued.signing_key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "rustls discourages ring, which is the one provider that we build")]
    let config =
        rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![issued.cert.der().clone()], key);
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, mut head, tls) = (BufReader::new(client), String::new(), tls.clone());
            tokio::spawn(async move {
                while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                copy_bidirectional(&mut tls.accept(client).await?, &mut TcpStream::connect(upstream).await?).await
            });
        }
    });
    (address, issued.cert.pem())
}

#[actix::test]
async fn aws_is_reached_through_the_proxy_once_the_cluster_trusts_its_certificate() {
    let mut rig = Rig::start().await;
    let (proxy, certificate) = inspecting_proxy(sandbox_url(&rig).trim_start_matches("http://").parse().unwrap()).await;
    // Nothing listens at this endpoint. The API server is reached only if NO_PROXY is honoured.
    rig.home.env.push(("AWS_ENDPOINT_URL", "https://localhost:9".into()));
    rig.home.env.extend([("HTTPS_PROXY", format!("http://{proxy}")), ("NO_PROXY", "127.0.0.0/8".into())]);
    infrastructure(&rig, json!({})).await;
    rig.on_openshift().await;
    let _daemon = rig.home.spawn(&["run"]);
    rig.machine_set("workers", 1, json!({}), json!({})).await;
    let says = async |text: &str| {
        let machines = rig.machines("workers").await;
        machines.iter().any(|machine| format!("{:?}", machine.status.conditions).contains(text))
    };
    until("the certificate is doubted", 90, async || says("certificate").await).await;

    let (namespace, bundle) = (
        "openshift-config-managed",
        |pem: &str| json!({"metadata": {"name": "kube-cloud-config"}, "data": {"ca-bundle.pem": pem}}),
    );
    rig.create(
        &Resource::CONFIG_MAPS.within(namespace),
        bundle("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"),
    )
    .await;
    until("the bad bundle is named", 90, async || says("InvalidCaBundle").await).await;
    rig.patch(&Resource::CONFIG_MAPS.within(namespace), "kube-cloud-config", bundle(&certificate)).await;
    rig.until_running("workers", 1).await;
}
