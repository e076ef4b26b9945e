// kafkajs, with its default settings, against the stream e (n int).
const assert = require("node:assert");
const { CompressionTypes, Kafka, logLevel } = require("kafkajs");

async function main() {
  const sasl = { mechanism: "scram-sha-256", username: "postgres", password: "damson" };
  const kafka = new Kafka({ brokers: [process.argv[2]], sasl, logLevel: logLevel.NOTHING });
  const [producer, consumer] = [kafka.producer(), kafka.consumer({ groupId: "node" })];
  await producer.connect();
  const messages = [{ value: '{"n": 1}' }, { value: '{"n": 2}' }];
  await producer.send({ topic: "e", messages, compression: CompressionTypes.GZIP });
  await assert.rejects(producer.send({ topic: "e", messages: [{ value: "x" }] }));
  await consumer.subscribe({ topic: "e", fromBeginning: true });
  const values = [];
  await new Promise((resolve) => {
    consumer.run({ eachMessage: async ({ message }) => values.push(String(message.value)) === 2 && resolve() });
  });
  assert.deepStrictEqual(values, ['{"n":1}', '{"n":2}']);
  await Promise.all([producer.disconnect(), consumer.disconnect()]);
}

main();
