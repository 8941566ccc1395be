// Connects two queue pairs on loopback, and sends a message from one to the other.

use rxe_rs_provider::{
    Access, Action, Capacity, CmEventKind, Device, Payload, PortSpace, QpInit, SendFlags,
    SendRequest, Service, Settings, Status,
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut settings = Settings::from_env()?;
    settings.netdevs = vec!["lo".into()];
    let device = Device::open(settings)?;
    let context = device.create_context()?;
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(4, None, 0)?);
    let capacity = Capacity {
        sends: 1,
        receives: 1,
        ..Capacity::default()
    };
    let sender = pd.create_qp(&QpInit::new(Service::Rc, &cq, capacity, 1))?;
    let receiver = pd.create_qp(&QpInit::new(Service::Rc, &cq, capacity, 2))?;

    let channel = device.create_cm_channel()?;
    let listener = channel.create_id(PortSpace::Tcp, Service::Rc)?;
    listener.bind("127.0.0.1:0".parse()?)?;
    listener.listen(1)?;
    let client = channel.create_id(PortSpace::Tcp, Service::Rc)?;
    client.resolve_address(None, listener.route()?.local.ok_or("not bound")?)?;
    // Dropping an id ends its connection.
    let mut accepted = Vec::new();
    loop {
        match channel.events().wait()?.kind {
            CmEventKind::AddressResolved => client.resolve_route()?,
            CmEventKind::RouteResolved => client.connect(sender.terms(), &[])?,
            CmEventKind::ConnectRequest { new, .. } => {
                let server = listener.take_request(new)?;
                server.bring_up(&receiver)?;
                server.accept(receiver.terms(), &[])?;
                accepted.push(server);
            }
            CmEventKind::ConnectResponse(_) => {
                client.bring_up(&sender)?;
                client.establish()?;
            }
            CmEventKind::Established => break,
            other => return Err(format!("cannot connect: {other:?}").into()),
        }
    }

    let memory = pd.alloc_mr(64, Access::LOCAL_WRITE)?;
    memory.write(0, b"hello")?;
    receiver.post_receive(1, &[memory.sge(32, 32)])?;
    let (send, payload) = (Action::Send { immediate: None }, [memory.sge(0, 5)]);
    sender.post_send(&SendRequest::new(
        2,
        send,
        SendFlags::empty(),
        Payload::Registered(&payload),
    ))?;
    let completion = loop {
        if let Some(completion) = cq.poll()? {
            break completion;
        }
    };
    assert_eq!(completion.status, Status::Success);
    let mut message = vec![0; completion.len as usize];
    memory.read(32, &mut message)?;
    println!("received {:?}", String::from_utf8(message)?);
    Ok(())
}
