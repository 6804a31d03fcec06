//! Reading a journal through the daemon that has it open.
//!
//! The daemon hands out only what is in sled. The asking process reads the sealed files, and does all the work.

use std::{
    fs::{self, Permissions},
    io::{BufReader, Write},
    os::unix::{
        fs::PermissionsExt,
        net::{UnixListener, UnixStream},
    },
    path::PathBuf,
    sync::{Arc, Mutex, RwLock},
    thread,
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{BINCODE, Folder, Store, encode, view::View};

#[derive(Serialize, Deserialize)]
enum Request {
    Snapshot,
    LiveState,
}

#[derive(Debug, thiserror::Error)]
#[error("the daemon stopped answering: {0}")]
pub struct Hangup(String);

/// The journal, and whether it is being recorded. None if no daemon is listening.
pub fn ask(folder: &Folder) -> Result<Option<(View, bool)>> {
    let Ok(stream) = UnixStream::connect(folder.socket()) else { return Ok(None) };
    let daemon = Mutex::new(BufReader::new(stream));
    let (is_recording, snapshot) = exchange(&daemon, Request::Snapshot)?;
    Ok(Some((View::new(folder.shelf(), snapshot, move || exchange(&daemon, Request::LiveState)), is_recording)))
}

fn exchange<T: DeserializeOwned>(daemon: &Mutex<BufReader<UnixStream>>, request: Request) -> Result<T> {
    let exchange = || {
        let mut stream = daemon.lock().map_err(|_| anyhow!("an earlier request broke off"))?;
        stream.get_mut().write_all(&encode(&request))?;
        receive::<Result<T, String>>(&mut stream)
    };
    // Not an I/O error any more, or a closed socket would pass for a closed standard output.
    exchange().map_err(|error| Hangup(error.to_string()))?.map_err(anyhow::Error::msg)
}

fn receive<T: DeserializeOwned>(stream: &mut BufReader<UnixStream>) -> Result<T> {
    Ok(bincode::serde::decode_from_std_read(stream, BINCODE)?)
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
        let store = open.clone().context("closed")?;
        let bytes = match request {
            Request::Snapshot => reply(store.is_recording().and_then(|recording| Ok((recording, store.snapshot()?)))),
            Request::LiveState => reply(store.live_state()),
        };
        drop((store, open));
        stream.get_mut().write_all(&bytes)?;
    }
}
