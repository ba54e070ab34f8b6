// An ordinary consumer on npm's nats. Its argument is consume, fetch or next.
const { connect } = require("nats");

async function handle(message) {
  const name = message.string();
  console.log(name, message.headers?.get("Antidote-Attempt") || 1);
  if (name === "bad") message.nak();
  else if (name === "busy") message.nak(100);
  else if (name === "poison") message.term("no such customer");
  else await message.ackAck({ timeout: 60_000 });
}

async function main(way) {
  const connection = await connect({ servers: process.env.BROKER_URL });
  const consumer = await connection.jetstream({ timeout: 60_000 }).consumers.get(...process.env.QUEUE.split("."));
  for (;;) {
    const messages =
      way === "next" ? [await consumer.next({ expires: 1000 })] : await consumer[way]({ max_messages: 10, expires: 1000 });
    for await (const message of messages) if (message) await handle(message);
  }
}

main(process.argv[2]);
