import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConnectionFactory;
import java.util.Map;

/** An ordinary consumer on RabbitMQ's Java client. */
public class JavaApp {
    public static void main(String[] args) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(System.getenv("BROKER_URL"));
        factory.setVirtualHost("/");
        Channel channel = factory.newConnection().createChannel();
        channel.basicQos(10);
        channel.basicConsume(System.getenv("QUEUE"), false, (consumer, message) -> {
            String name = new String(message.getBody(), "UTF-8");
            Map<String, Object> headers = message.getProperties().getHeaders();
            System.out.println(name + " " + (headers == null ? 1 : headers.getOrDefault("Antidote-Attempt", 1)));
            long tag = message.getEnvelope().getDeliveryTag();
            switch (name) {
                case "bad" -> channel.basicNack(tag, true, true);
                case "busy" -> channel.basicReject(tag, true);
                case "poison" -> channel.basicReject(tag, false);
                default -> channel.basicAck(tag, true);
            }
        }, consumer -> System.exit(1));
    }
}
