/* An MQTT 3.1.1 load generator for a broker on 127.0.0.1. Options are name=value; see `main`.
 *
 * Each publisher has a topic and a subscriber of its own, and keeps at most `window` messages between the two, so that
 * no broker has reason to drop any. Prints one line of JSON. Exits 1 if a message is lost or out of order.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BUFFER = 4 << 20, MAX_PAIRS = 16, PATIENCE_S = 10 };

typedef struct {
    int fd;
    uint8_t *in, *out;
    size_t in_size, out_size;
} Client;

typedef struct {
    Client publisher, subscriber;
    char topic[40];
    uint64_t sent, acked, received;
} Pair;

static long port = 1883, subscribe_port, qos, size = 100, window = 1000, per_write = 50, pairs = 1, seconds = 3;

static void fail(const char *why) {
    fprintf(stderr, "mqttload: %s\n", why);
    exit(1);
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static void put(Client *c, const void *data, size_t count) {
    if (c->out_size + count > BUFFER) fail("the broker does not read");
    memcpy(c->out + c->out_size, data, count);
    c->out_size += count;
}

static void put_u16(Client *c, unsigned value) { put(c, (uint8_t[]){value >> 8, value}, 2); }

static void put_string(Client *c, const char *text) {
    put_u16(c, strlen(text));
    put(c, text, strlen(text));
}

static void put_head(Client *c, uint8_t first, size_t length) {
    put(c, &first, 1);
    do put(c, (uint8_t[]){(length & 127) | (length > 127 ? 128 : 0)}, 1);
    while (length >>= 7);
}

static void flush(Client *c) {
    ssize_t count = c->out_size ? write(c->fd, c->out, c->out_size) : 0;
    if (count < 0 && errno != EAGAIN) fail(strerror(errno));
    if (count > 0) memmove(c->out, c->out + count, c->out_size -= count);
}

/* Sends what is waiting, and returns the last byte of the reply, which is its return code. */
static int ask(Client *c, size_t reply_size) {
    flush(c);
    if (recv(c->fd, c->in, reply_size, MSG_WAITALL) != (ssize_t)reply_size) fail("the broker did not answer");
    return c->in[reply_size - 1];
}

static void dial(Client *c, int to_port, char role, const char *topic) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(to_port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    *c = (Client){socket(AF_INET, SOCK_STREAM, 0), malloc(BUFFER), malloc(BUFFER), 0, 0};
    setsockopt(c->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(c->fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){PATIENCE_S, 0}, sizeof(struct timeval));
    if (connect(c->fd, (struct sockaddr *)&address, sizeof address)) fail(strerror(errno));
    char id[48];
    snprintf(id, sizeof id, "%c%s", role, topic);
    put_head(c, 0x10, 12 + strlen(id));
    put(c, "\0\4MQTT\4\2\0\0", 10);
    put_string(c, id);
    if (ask(c, 4)) fail("the broker refused the connection");
    if (role == 's') {
        put_head(c, 0x82, 5 + strlen(topic));
        put_u16(c, 1);
        put_string(c, topic);
        put(c, (uint8_t[]){qos}, 1);
        if (ask(c, 5) != qos) fail("the broker refused the subscription");
    }
    fcntl(c->fd, F_SETFL, O_NONBLOCK);
}

static int may_publish(Pair *p) {
    uint64_t done = qos && p->acked < p->received ? p->acked : p->received;
    return !p->publisher.out_size && p->sent + per_write <= done + window;
}

static void publish(Pair *p, uint8_t *payload) {
    for (long i = 0; i < per_write; i++, p->sent++) {
        put_head(&p->publisher, 0x30 | qos << 1, 2 + strlen(p->topic) + 2 * qos + size);
        put_string(&p->publisher, p->topic);
        if (qos) put_u16(&p->publisher, p->sent % 65535 + 1);
        memcpy(payload, &p->sent, sizeof p->sent);
        put(&p->publisher, payload, size);
    }
    flush(&p->publisher);
}

static void on_packet(Pair *p, uint8_t first, uint8_t *content) {
    if (first == 0x40) {
        p->acked++;
        return;
    }
    if (first != (0x30 | qos << 1)) fail("an unexpected packet");
    uint8_t *after_topic = content + 2 + (content[0] << 8 | content[1]);
    if (memcmp(after_topic + 2 * qos, &p->received, sizeof p->received)) fail("a message is lost or out of order");
    p->received++;
    if (qos) put(&p->subscriber, (uint8_t[]){0x40, 2, after_topic[0], after_topic[1]}, 4);
    if (per_write == 1) flush(&p->subscriber);
}

static void take_input(Pair *p, Client *c) {
    ssize_t count = read(c->fd, c->in + c->in_size, BUFFER - c->in_size);
    if (count <= 0) fail("the broker closed a connection");
    c->in_size += count;
    size_t at = 0;
    for (;;) {
        size_t start = at + 1, length = 0;
        int is_whole = 0;
        for (int shift = 0; !is_whole && start < c->in_size; shift += 7) {
            length |= (size_t)(c->in[start] & 127) << shift;
            is_whole = c->in[start++] < 128;
        }
        if (!is_whole || start + length > c->in_size) break;
        on_packet(p, c->in[at], c->in + start);
        at = start + length;
    }
    memmove(c->in, c->in + at, c->in_size -= at);
}

int main(int argc, char **argv) {
    struct { const char *name; long *value; } options[] = {
        {"port=", &port}, {"subscribe_port=", &subscribe_port}, {"qos=", &qos}, {"size=", &size},
        {"window=", &window}, {"per_write=", &per_write}, {"pairs=", &pairs}, {"seconds=", &seconds},
    };
    for (int i = 1; i < argc; i++) {
        size_t o = 0, count = sizeof options / sizeof *options;
        while (o < count && strncmp(argv[i], options[o].name, strlen(options[o].name))) o++;
        if (o == count) fail("an unknown option");
        *options[o].value = atol(strchr(argv[i], '=') + 1);
    }
    if (qos < 0 || qos > 1 || size < 8 || pairs < 1 || pairs > MAX_PAIRS || per_write < 1 || per_write > window)
        fail("an option is out of range");

    static Pair all[MAX_PAIRS];
    for (long i = 0; i < pairs; i++) {
        snprintf(all[i].topic, sizeof all[i].topic, "load/%d/%d", getpid(), (int)i);
        dial(&all[i].subscriber, subscribe_port ? subscribe_port : port, 's', all[i].topic);
        dial(&all[i].publisher, port, 'p', all[i].topic);
    }
    uint8_t *payload = calloc(size, 1);
    uint64_t received = 0, missing = 1;
    double began = now();
    for (int is_sending = 1; is_sending || missing; is_sending = now() - began < seconds) {
        struct pollfd polled[2 * MAX_PAIRS];
        for (long i = 0; i < 2 * pairs; i++) {
            Pair *p = &all[i / 2];
            Client *c = i % 2 ? &p->subscriber : &p->publisher;
            flush(c);
            while (is_sending && may_publish(p)) publish(p, payload);
            polled[i] = (struct pollfd){c->fd, POLLIN | (c->out_size ? POLLOUT : 0), 0};
        }
        if (poll(polled, 2 * pairs, PATIENCE_S * 1000) <= 0) fail("the last messages never came");
        received = missing = 0;
        for (long i = 0; i < pairs; i++) {
            Pair *p = &all[i];
            if (polled[2 * i].revents & ~POLLOUT) take_input(p, &p->publisher);
            if (polled[2 * i + 1].revents & ~POLLOUT) take_input(p, &p->subscriber);
            received += p->received;
            missing += p->sent - p->received + (qos ? p->sent - p->acked : 0);
        }
    }
    printf("{\"messages\": %lu, \"per_second\": %.0f}\n", (unsigned long)received, received / (now() - began));
    return 0;
}
