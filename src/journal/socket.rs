//! Reading a store, here or through the daemon that has it open.
//!
//! The daemon hands out blocks as they are stored. Decoding and querying happen in the asking process.

use std::{
    fs::{self, Permissions},
    io::{BufReader, Write},
    os::unix::{
        fs::PermissionsExt,
        net::{UnixListener, UnixStream},
    },
    path::PathBuf,
    sync::{Arc, RwLock},
    thread,
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Folder, Link, Sieve, Store, block::Block, encode, store::Checkpoint};
use crate::rules::record::Seq;

pub trait Source {
    /// The last record dropped, and the last one committed.
    fn ends(&mut self) -> Result<(Link, Link)>;
    /// Some blocks in order, the first of which holds `from`. None begins after `through`.
    fn blocks(&mut self, from: Seq, through: Seq) -> Result<Vec<Block>>;
    /// The first and last record of each stretch that `sieve` rules out.
    fn skips(&mut self, sieve: &Sieve) -> Result<Vec<(Seq, Seq)>>;
    fn checkpoint(&mut self, at_most: Seq) -> Result<Option<Checkpoint>>;
}

impl Source for Store {
    fn ends(&mut self) -> Result<(Link, Link)> {
        Ok((self.start()?, self.head()?))
    }

    fn skips(&mut self, sieve: &Sieve) -> Result<Vec<(Seq, Seq)>> {
        let mut skips: Vec<(Seq, Seq)> = Vec::new();
        for label in self.labels() {
            match (label?, skips.last_mut()) {
                (label, _) if sieve.passes(&label) => {}
                (label, Some((_, last))) if last.next() == label.first => *last = label.last.seq,
                (label, _) => skips.push((label.first, label.last.seq)),
            }
        }
        Ok(skips)
    }

    fn blocks(&mut self, mut from: Seq, through: Seq) -> Result<Vec<Block>> {
        let mut blocks = Vec::new();
        while blocks.len() < 32
            && from <= through
            && let Some(block) = self.block(from)?.filter(|block| block.last.seq >= from)
        {
            from = block.last.seq.next();
            blocks.push(block);
        }
        Ok(blocks)
    }

    fn checkpoint(&mut self, at_most: Seq) -> Result<Option<Checkpoint>> {
        Store::checkpoint(self, at_most)
    }
}

#[derive(Serialize, Deserialize)]
enum Request {
    Ends,
    Blocks(Seq, Seq),
    Skips(Sieve),
    Checkpoint(Seq),
}

#[derive(Debug, thiserror::Error)]
#[error("the daemon stopped answering: {0}")]
pub struct Hangup(String);

pub struct Remote(BufReader<UnixStream>);

impl Remote {
    pub fn connect(folder: &Folder) -> std::io::Result<Self> {
        UnixStream::connect(folder.socket()).map(BufReader::new).map(Self)
    }

    fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        let mut exchange = || {
            self.0.get_mut().write_all(&encode(&request))?;
            receive::<Result<T, String>>(&mut self.0)
        };
        // Not an I/O error any more, or a closed socket would pass for a closed standard output.
        exchange().map_err(|error| Hangup(error.to_string()))?.map_err(anyhow::Error::msg)
    }
}

impl Source for Remote {
    fn ends(&mut self) -> Result<(Link, Link)> {
        self.ask(Request::Ends)
    }

    fn skips(&mut self, sieve: &Sieve) -> Result<Vec<(Seq, Seq)>> {
        self.ask(Request::Skips(sieve.clone()))
    }

    fn blocks(&mut self, from: Seq, through: Seq) -> Result<Vec<Block>> {
        self.ask(Request::Blocks(from, through))
    }

    fn checkpoint(&mut self, at_most: Seq) -> Result<Option<Checkpoint>> {
        self.ask(Request::Checkpoint(at_most))
    }
}

fn receive<T: DeserializeOwned>(stream: &mut BufReader<UnixStream>) -> Result<T> {
    Ok(bincode::serde::decode_from_std_read(stream, bincode::config::standard())?)
}

/// Dropping this lets go of the store, even while readers are connected.
pub struct Server {
    path: PathBuf,
    store: Arc<RwLock<Option<Store>>>,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        let _ = self.store.write().map(|mut store| store.take());
    }
}

pub fn serve(folder: &Folder, store: Store) -> Result<Server> {
    let server = Server { path: folder.socket(), store: Arc::new(RwLock::new(Some(store))) };
    // We hold the folder's lock, so any socket there is a dead daemon's.
    let _ = fs::remove_file(&server.path);
    let listener = UnixListener::bind(&server.path).with_context(|| {
        format!("cannot listen on {}; a socket's path may have about 100 bytes", server.path.display())
    })?;
    fs::set_permissions(&server.path, Permissions::from_mode(0o600))?;
    let store = server.store.clone();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let store = store.clone();
            thread::spawn(move || answer(BufReader::new(stream), &store));
        }
    });
    Ok(server)
}

/// Ends when the reader hangs up.
fn answer(mut stream: BufReader<UnixStream>, store: &RwLock<Option<Store>>) -> Result<()> {
    fn reply(result: Result<impl Serialize>) -> Vec<u8> {
        encode(&result.map_err(|error| format!("{error:#}")))
    }
    loop {
        let request = receive(&mut stream)?;
        let open = store.read().map_err(|_| anyhow!("poisoned"))?;
        let mut store = open.clone().context("closed")?;
        let bytes = match request {
            Request::Ends => reply(store.ends()),
            Request::Skips(sieve) => reply(store.skips(&sieve)),
            Request::Blocks(from, through) => reply(store.blocks(from, through)),
            Request::Checkpoint(at_most) => reply(Source::checkpoint(&mut store, at_most)),
        };
        drop((store, open));
        stream.get_mut().write_all(&bytes)?;
    }
}
