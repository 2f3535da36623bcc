// A 1 kHz controller that balances a simulated pendulum, with its timing recorded.
//
//     c++ -std=c++17 -O2 -I"$(truelag include)" controller.cpp -o controller
//     truelag record -o run/ -- ./controller [SECONDS [STALL_MS]]
//     truelag check run/ --budget budget.toml
//
// STALL_MS holds the policy up once, in cycle 1500, for the gate to catch.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include <truelag.h>

using namespace std::chrono_literals;

int main(int argc, char **argv) {
    const long cycles = std::lround(1000 * (argc > 1 ? std::atof(argv[1]) : 5));
    const std::chrono::milliseconds stall(argc > 2 ? std::atoi(argv[2]) : 0);
    double angle = 0.2, speed = 0, torque = 0;

    truelag::Loop loop("balance", 1ms);
    auto planned = std::chrono::steady_clock::now();
    for (long cycle = 0; cycle < cycles; cycle++) {
        planned += 1ms;
        std::this_thread::sleep_until(planned);
        loop.tick(planned);
        {
            auto span = loop.span("policy");
            torque = -40 * angle - 8 * speed;
            if (cycle == 1500) std::this_thread::sleep_for(stall);
        }
        loop.mark("command", cycle);
        speed += 0.001 * (9.81 * std::sin(angle) + torque);
        angle += 0.001 * speed;
    }
    std::printf("The pendulum ended %.4f rad from upright.\n", std::fabs(angle));
}
