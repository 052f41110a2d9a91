//! Real programs, started inside the lab.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Child, Command};

use probe_lab::Namespace;
use rustix::process::{Pid, Signal, kill_process};

use super::{Rig, eventually};

/// Stops when dropped.
pub struct Daemon(pub Child);

impl Daemon {
    /// Its output goes to `NAME.log` in the rig's folder.
    pub fn start(rig: &Rig, namespace: &Namespace, name: &str, command: &mut Command) -> Self {
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(rig.path(&format!("{name}.log")))
            .unwrap();
        Self(namespace.spawn(command.stdout(log.try_clone().unwrap()).stderr(log)).unwrap())
    }

    /// Also waits until it listens on loopback.
    pub fn listening(rig: &Rig, namespace: &Namespace, name: &str, port: u16, command: &mut Command) -> Self {
        let mut daemon = Self::start(rig, namespace, name, command);
        eventually(name, || {
            if daemon.0.try_wait().unwrap().is_some() {
                panic!(
                    "{name} ended: {}",
                    std::fs::read_to_string(rig.path(&format!("{name}.log"))).unwrap()
                );
            }
            namespace.run(|| Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?)).ok()
        });
        daemon
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            self.signal(Signal::TERM);
            self.0.wait().unwrap();
        }
    }
}

/// Where a proxy in front of the lab's plaintext relay listens.
pub const FRONT_PORT: u16 = 9443;

pub fn front_url(rig: &Rig) -> String {
    format!("https://{}:{FRONT_PORT}", rig.lab.address.ip())
}

/// `listen` follows the port, and `directives` go in the server block.
pub fn nginx(rig: &Rig, listen: &str, directives: &str) -> Daemon {
    nginx_at(rig, FRONT_PORT, (Ipv4Addr::LOCALHOST, probe_lab::PORT).into(), listen, directives)
}

pub fn nginx_at(rig: &Rig, port: u16, upstream: SocketAddr, listen: &str, directives: &str) -> Daemon {
    rig.write("cert.pem", &rig.lab.pki.certificate);
    rig.write("key.pem", &rig.lab.pki.key);
    let temp_paths =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path tmp;"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
         http {{ access_log off; {}
           server {{ listen [::]:{port} ipv6only=off ssl {listen}; ssl_certificate cert.pem; ssl_certificate_key key.pem;
             {directives} location / {{ proxy_pass http://{upstream}; }} }} }}",
        temp_paths.concat(),
    );
    // Like the lab's own threads, it must keep time on a busy host.
    let mut command = rig.command("chrt");
    command
        .args(["--fifo", "1", "nginx", "-e", "stderr", "-p"])
        .arg(rig.dir.path())
        .arg("-c")
        .arg(rig.write("nginx.conf", config));
    Daemon::listening(rig, &rig.lab.server, "nginx", port, &mut command)
}

pub fn haproxy(rig: &Rig, options: &str) -> Daemon {
    rig.write("both.pem", format!("{}{}", rig.lab.pki.certificate, rig.lab.pki.key));
    let config = format!(
        "defaults\n mode http\n timeout connect 5s\n timeout client 30s\n timeout server 30s\n {options}\n\
         listen relay\n bind :{FRONT_PORT} ssl crt both.pem alpn h2,http/1.1\n server upstream 127.0.0.1:{}\n",
        probe_lab::PORT
    );
    let mut command = rig.command("haproxy");
    command.args(["-db", "-f"]).arg(rig.write("haproxy.cfg", config));
    Daemon::listening(rig, &rig.lab.server, "haproxy", FRONT_PORT, &mut command)
}
