// An ordinary amqplib consumer.
const amqplib = require("amqplib");

async function main() {
  const connection = await amqplib.connect(process.env.BROKER_URL);
  const channel = await connection.createChannel();
  await channel.prefetch(10);
  await channel.consume(process.env.QUEUE, (message) => {
    const name = message.content.toString();
    console.log(name, message.properties.headers?.["Antidote-Attempt"] ?? 1);
    if (name === "bad") channel.nack(message);
    else if (name === "busy") channel.reject(message);
    else if (name === "poison") channel.nack(message, false, false);
    else channel.ack(message);
  });
}

main();
