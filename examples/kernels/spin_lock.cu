// Threads of the same warp and of other blocks take turns at a lock. This needs Volta's independent scheduling.
#include "check.h"

constexpr int BLOCKS = 4, BLOCK = 64;

struct Account {
    int lock, payments, balance;
};

__global__ void pay(Account *account) {
    while (atomicCAS(&account->lock, 0, 1) != 0) {}
    __threadfence();
    volatile Account *held = account;
    held->payments = held->payments + 1;
    held->balance = held->balance + blockIdx.x * BLOCK + threadIdx.x;
    __threadfence();
    atomicExch(&account->lock, 0);
}

int main() {
    Account *account = managed<Account>(1);
    pay<<<BLOCKS, BLOCK>>>(account);
    cudaDeviceSynchronize();
    int threads = BLOCKS * BLOCK;
    expect(account->payments, threads);
    expect(account->balance, threads * (threads - 1) / 2);
    return verdict();
}
