/* Errors, and what kernels print. Numbers are written as Python would write them. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

enum { LONGEST_MESSAGE = 4096, STATUS_HEADER_WORDS = 2, LOG_WORDS = 1 << 17 };

static _Thread_local char last_error[LONGEST_MESSAGE];

const char *triga_error(void) { return last_error; }

__attribute__((format(printf, 2, 3))) static int fail(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
    return status;
}

static void add_place(const char *place) {
    size_t length = strlen(last_error);
    snprintf(last_error + length, sizeof last_error - length, " (%s)", place);
}

/* The fewest digits that read back as the same number. */
static void write_float(FILE *out, double number, int is_single) {
    char text[40];
    int decimals = 0;
    if (!isfinite(number)) {
        fputs(isnan(number) ? "nan" : number < 0 ? "-inf" : "inf", out);
        return;
    }
    for (;; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, number);
        if (decimals == 16 || (is_single ? strtof(text, 0) : strtod(text, 0)) == number) break;
    }
    int exponent = atoi(strchr(text, 'e') + 1);
    if (exponent < -4 || exponent >= 16)
        fputs(text, out);
    else
        fprintf(out, "%.*f", decimals > exponent ? decimals - exponent : 1, strtod(text, 0));
}

static double from_half(int bits) {
    int exponent = bits >> 10 & 31, digits = bits & 1023;
    double size = exponent == 31 ? (digits ? NAN : INFINITY)
                  : exponent ? (1024 + digits) * 0x1p-25 * (1 << exponent) : digits * 0x1p-24;
    return bits >> 15 & 1 ? -size : size;
}

/* A saved number has its bits in the low end of a word. */
static void write_number(FILE *out, const i64 *word, char type, const char *format) {
    const char *place = strchr("bhilBHIL", type);
    int unused = place ? 64 - (8 << (place - strchr(place, 0) + 8) % 4) : 0;
    long long whole = type >= 'a' ? (i64)((uint64_t)*word << unused) >> unused : *word;
    double real = type == 'f' ? *(float *)word : type == 'd' ? *(double *)word
                  : type == 'e' ? from_half((int)*word)
                  : type == 'L' ? (double)(uint64_t)whole : (double)whole;
    if (*format && strstr(format, "ll"))
        fprintf(out, format, whole);
    else if (*format)
        fprintf(out, format, real);
    else if (type == '?')
        fputs(whole ? "True" : "False", out);
    else if (place)
        fprintf(out, type == 'L' ? "%llu" : "%lld", whole);
    else
        write_float(out, real, type != 'd');
}

static void write_message(FILE *out, const Message *message, const i64 *saved) {
    for (const char *text = message->text; *text; text++) {
        if (*text != '{' || *++text == '{') {
            fputc(*text, out);
            continue;
        }
        char *rest, format[32];
        long number = strtol(text, &rest, 10);
        text = strchr(rest, '}');
        snprintf(format, sizeof format, "%.*s", (int)(text - rest), rest);
        write_number(out, saved + number, message->types[number], format);
    }
}

static int fail_with(int status, const Message *message, const i64 *saved) {
    FILE *out = fmemopen(last_error, sizeof last_error - 1, "w");
    if (!out) return fail(status, "%s", message->text);
    write_message(out, message, saved);
    fclose(out);
    return status;
}

static void print_log(const Way *way, const char *frame) {
    i64 length = *(const uint32_t *)(frame + way->log_length_at);
    const i64 *log = (const i64 *)(frame + way->log_at);
    flockfile(stdout);
    for (i64 word = 0; word < length && word < LOG_WORDS;) {
        const Message *line = way->lines + log[word++];
        if (word + (i64)strlen(line->types) <= LOG_WORDS) write_message(stdout, line, log + word);
        word += strlen(line->types);
    }
    fflush(stdout);
    funlockfile(stdout);
    if (length > LOG_WORDS)
        fputs("warning: a kernel printed too much, and some was dropped\n", stderr);
}
