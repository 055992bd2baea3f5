import java.util.Properties;
import java.util.Scanner;
import java.util.function.Function;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.Stores;

/**
 * A fit per key in Kafka Streams, exactly once, on one stream thread and an in-memory store.
 *
 * <p>One JVM serves many runs, so that it can be timed warm. A line of input starts a run, and the
 * next line ends it. The first holds name=value pairs between tabs: Streams settings, and input,
 * output, features, format (json or avro), emit (every or latest) and rekey (none, message, or the
 * name of a field).
 */
public final class Peer {
  public static void main(String[] arguments) {
    Scanner lines = new Scanner(System.in);
    while (lines.hasNextLine()) {
      try (KafkaStreams streams = streams(lines.nextLine().split("\t"))) {
        streams.start();
        lines.nextLine();
      }
      System.gc();
      System.out.println("ended");
    }
  }

  private static KafkaStreams streams(String[] arguments) {
    Properties settings = new Properties();
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("producer.batch.size", "524288");
    settings.put("consumer.max.poll.records", "4000");
    settings.put("statestore.cache.max.bytes", "104857600");
    for (String argument : arguments) {
      String[] pair = argument.split("=", 2);
      settings.put(pair[0], pair[1]);
    }

    Codec codec = new Codec(Integer.parseInt(settings.getProperty("features")));
    Function<byte[], double[]> read =
        settings.get("format").equals("avro") ? codec::fromAvro : codec::fromJson;
    Serde<Fit> fits =
        Serdes.serdeFrom(
            (topic, fit) -> fit.toBytes(),
            (topic, bytes) -> bytes == null ? null : Fit.fromBytes(codec.terms, bytes));
    var store =
        Materialized.<String, Fit>as(Stores.inMemoryKeyValueStore("fits"))
            .withKeySerde(Serdes.String())
            .withValueSerde(fits);

    StreamsBuilder builder = new StreamsBuilder();
    var consumed = Consumed.with(Serdes.String(), Serdes.ByteArray());
    rekeyed(builder.stream(settings.getProperty("input"), consumed), settings.getProperty("rekey"))
        .groupByKey(Grouped.with("rows", Serdes.String(), Serdes.ByteArray()))
        .aggregate(
            () -> new Fit(codec.terms),
            (key, value, fit) -> fit.add(read.apply(value)),
            settings.get("emit").equals("every") ? store.withCachingDisabled() : store)
        .toStream()
        .mapValues(codec::record)
        .to(settings.getProperty("output"), Produced.with(Serdes.String(), Serdes.ByteArray()));
    return new KafkaStreams(builder.build(), settings);
  }

  private static KStream<String, byte[]> rekeyed(KStream<String, byte[]> rows, String by) {
    return switch (by) {
      case "none" -> rows;
      case "message" -> rows.selectKey((key, value) -> key);
      default -> rows.selectKey((key, value) -> Codec.textField(value, by));
    };
  }
}
