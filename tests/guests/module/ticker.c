// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Spends the time that its parameters ask for, and counts them down as it does.
 *
 * timer_us: in a timer_list's callback, three parts in HOT() and one in COLD().
 * hrtimer_us: in an hrtimer's callback, where interrupts are off.
 */
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/timer.h>
#include <linux/version.h>

#define ROUND_US 2000
/* A step that seems longer than this was put off by the emulator's host. */
#define LONGEST_STEP_US 500

static long timer_us, hrtimer_us;
module_param(timer_us, long, 0644);
module_param(hrtimer_us, long, 0644);

static struct timer_list timer;
static struct hrtimer hard_timer;

/* These functions differ only in their names, so equal counts cost equal time. */
#define BURNER(name) \
    static __attribute__((noipa, aligned(64))) void name(long count) \
    { \
        unsigned long state = __LINE__; \
        while (count--) \
            asm volatile("" : "=r"(state) : "0"(state * state + 1)); \
    }

BURNER(HOT)
BURNER(COLD)
BURNER(with_interrupts_off)

static void split(long count)
{
    HOT(3 * count);
    COLD(count);
}

static long burn_a_round(void (*burner)(long))
{
    long spent_us = 0;

    while (spent_us < ROUND_US) {
        ktime_t start = ktime_get();

        /* Of random length, so that the sampling period cannot fall into step. */
        burner(5000 + get_random_u32() % 5000);
        spent_us += min_t(s64, ktime_us_delta(ktime_get(), start), LONGEST_STEP_US);
    }
    return spent_us;
}

static void on_timer(struct timer_list *unused)
{
    if (timer_us > 0)
        timer_us -= burn_a_round(split);
    mod_timer(&timer, jiffies + 1);
}

static enum hrtimer_restart on_hrtimer(struct hrtimer *unused)
{
    if (hrtimer_us > 0)
        hrtimer_us -= burn_a_round(with_interrupts_off);
    hrtimer_set_expires(&hard_timer, ktime_add_us(ktime_get(), 3 * ROUND_US));
    return HRTIMER_RESTART;
}

static int __init ticker_init(void)
{
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 13, 0)
    hrtimer_init(&hard_timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
    hard_timer.function = on_hrtimer;
#else
    hrtimer_setup(&hard_timer, on_hrtimer, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
#endif
    hrtimer_start(&hard_timer, 0, HRTIMER_MODE_REL);
    timer_setup(&timer, on_timer, 0);
    mod_timer(&timer, jiffies + 1);
    return 0;
}

static void __exit ticker_exit(void)
{
    hrtimer_cancel(&hard_timer);
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 2, 0)
    del_timer_sync(&timer);
#else
    timer_delete_sync(&timer);
#endif
}

module_init(ticker_init);
module_exit(ticker_exit);
MODULE_DESCRIPTION("A known load for the tests of opctl");
MODULE_LICENSE("Dual MIT/GPL");
