"""One seed of the accuracy benchmark's training run. ``tox -e accuracy`` has all ten."""

from harness import ROOT


def test_bfloat16_training_passes_and_a_wrong_gradient_does_not(project):
    project.scenarios("""
        from accuracy_programs import train_gpt

        @scenario
        def trains(run):
            train_gpt(run, steps=3)

        @pytest.mark.parametrize("seed", range(3))
        @scenario(modes="aot")
        def one_step(run, seed):
            torch.manual_seed(seed)
            model = torch.nn.Sequential(torch.nn.Linear(32, 128), torch.nn.GELU(), torch.nn.Linear(128, 32))
            optimizer = torch.optim.AdamW(model.parameters())
            with torch.autocast("cpu", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(run.compile(model)(torch.randn(64, 32)), torch.arange(64) % 32)
            loss.backward()
            optimizer.step()
            run.observe(model=model)
    """)
    modes = "--compile-mode=aot,inductor,accuracy_faults:layer_50000"
    ran = project.pytest(modes, EXPECTTEST_ACCEPT="1", PYTHONPATH=str(ROOT / "benchmarks"))
    assert "1 failed, 5 passed" in ran.output, ran.output
    message = ran.cell("trains", "accuracy_faults:layer_50000")["message"]
    assert message.startswith("gradient at call 2, fn.blocks[0].up.weight.grad") and "too large" in message
