import java.time.Duration;
import java.util.*;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.errors.*;
import org.apache.kafka.common.serialization.*;

/** Kafka's own client, with its default settings, against the stream e (n int). */
public class WithKafka {
    static String address;

    static Map<String, Object> settings(String... more) {
        var all = new HashMap<String, Object>(Map.of("bootstrap.servers", address, "security.protocol", "SASL_PLAINTEXT",
            "sasl.mechanism", "SCRAM-SHA-256", "sasl.jaas.config",
            "org.apache.kafka.common.security.scram.ScramLoginModule required username=\"postgres\" password=\"damson\";"));
        for (int at = 0; at < more.length; at += 2) all.put(more[at], more[at + 1]);
        return all;
    }

    static KafkaProducer<String, String> producer(String... more) {
        return new KafkaProducer<>(settings(more), new StringSerializer(), new StringSerializer());
    }

    static void check(Object got, Object expected) {
        if (!got.equals(expected)) throw new AssertionError(got + " is not " + expected);
    }

    public static void main(String[] arguments) throws Exception {
        address = arguments[0];
        long next = 0;
        for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            try (var producer = producer("compression.type", codec)) {
                check(producer.send(new ProducerRecord<>("e", "{\"n\": " + next + "}")).get().offset(), next++);
            }
        }
        try (var producer = producer()) {
            try {
                producer.send(new ProducerRecord<>("e", "{\"n\": \"many\"}")).get();
                throw new AssertionError("a bad record was taken");
            } catch (ExecutionException refusal) {
                check(refusal.getCause().getMessage().contains("\"many\""), true);
            }
            check(producer.send(new ProducerRecord<>("e", "{\"n\": 5}")).get().offset(), 5L);
        }
        try (var producer = producer("transactional.id", "t")) {
            producer.initTransactions();
            throw new AssertionError("a transaction was begun");
        } catch (TransactionalIdAuthorizationException expected) {
        }

        var partition = new TopicPartition("e", 0);
        var reading = settings("group.id", "java", "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer()); var admin = Admin.create(settings())) {
            consumer.subscribe(List.of("e"));
            var records = new ArrayList<ConsumerRecord<String, String>>();
            while (records.size() < 6) consumer.poll(Duration.ofMillis(200)).forEach(records::add);
            check(records.get(5).value(), "{\"n\":5}");
            check(consumer.offsetsForTimes(Map.of(partition, records.get(5).timestamp())).get(partition).offset(), 5L);
            consumer.commitSync(Map.of(partition, new OffsetAndMetadata(4)));

            check(admin.listTopics().names().get(), Set.of("e"));
            check(admin.listGroups().all().get().iterator().next().groupId(), "java");
            var members = admin.describeConsumerGroups(List.of("java")).all().get().get("java").members();
            check(members.iterator().next().assignment().topicPartitions(), Set.of(partition));
            long committed = admin.listConsumerGroupOffsets("java").partitionsToOffsetAndMetadata().get().get(partition).offset();
            check(admin.listOffsets(Map.of(partition, OffsetSpec.latest())).all().get().get(partition).offset() - committed, 2L);
        }
    }
}
