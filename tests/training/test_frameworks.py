"""Real Lightning and transformers trainers."""

import lightning
import pytest
import torch

import pytest_torch as pt
from support.models import new_tiny, tokens
from support.training import batch, maker, mse

pytestmark = pytest.mark.filterwarnings("ignore")


class Module(lightning.LightningModule):
    def __init__(self, interval="step"):
        super().__init__()
        self.net, self.interval = maker()("cpu").model, interval

    def training_step(self, batch, batch_idx):
        self.log("loss", loss := mse(self.net, batch))
        return {"loss": loss}

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        return [optimizer], [{"scheduler": scheduler, "interval": self.interval, "frequency": 2}]


@pytest.mark.parametrize("interval", ["step", "epoch"])
def test_from_lightning_trains_as_the_trainer_does(lightning_trainer, training_runner, interval):
    data = [batch(seed=0), batch(seed=1)]
    make_setup, step = pt.from_lightning(lambda: Module(interval), epoch_length=2)
    run = training_runner.run(make_setup, data, step, steps=9).assert_healthy()
    torch.manual_seed(training_runner.seed)
    module, trainer = Module(interval), lightning_trainer(max_steps=9)
    trainer.fit(module, torch.utils.data.DataLoader(data, batch_size=None))
    pt.assert_outputs_close(run.setup.model.net, module.net, check_device=False)
    training_runner.assert_resume_equivalent(make_setup, data, step)
    assert lightning_trainer().max_steps == 5 and not trainer.loggers


def test_what_from_lightning_cannot_imitate():
    manual, double = Module(), Module()
    manual.automatic_optimization = False
    double.configure_optimizers = lambda: [torch.optim.SGD(double.parameters())] * 2
    for module, cause in ((manual, "automatic optimization"), (double, "one optimizer, got 2")):
        with pytest.raises(TypeError, match=cause):
            pt.from_lightning(lambda module=module: module)[0]()


def test_hf_trainer(hf_trainer):
    data = tokens(4, labels="lm")
    trainer = hf_trainer(new_tiny("gpt2", "AutoModelForCausalLM"), data, data, learning_rate=0.01)
    before = trainer.evaluate()["eval_loss"]
    assert trainer.train().global_step == 5 and trainer.evaluate()["eval_loss"] < before - 0.5
    assert sum("loss" in entry for entry in trainer.state.log_history) == 5
