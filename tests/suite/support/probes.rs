//! Asks a running daemon's own port.

use std::{
    io::{Write, read_to_string},
    net::TcpStream,
};

use super::Process;

impl Process {
    /// The status and body for a request such as `GET /readyz`. None until its latest start listens.
    pub fn ask(&self, request: &str) -> Option<(u16, String)> {
        let log = self.log();
        let mut stream = TcpStream::connect(log.rsplit_once("probes on http://")?.1.split(['"', '\n']).next()?).ok()?;
        write!(stream, "{request} HTTP/1.0\r\nContent-Length: 0\r\n\r\n").ok()?;
        let reply = read_to_string(stream).ok()?;
        Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.into()))
    }

    pub fn readiness(&self) -> Option<u16> {
        Some(self.ask("GET /readyz")?.0)
    }
}
